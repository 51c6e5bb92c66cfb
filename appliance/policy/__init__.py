"""Mode, MTU and MSS for each destination. Pure functions of the config and of what is known of the network."""
