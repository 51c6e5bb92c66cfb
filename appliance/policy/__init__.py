"""Pure functions that make the gateway's decisions from the config and from what is known of the network."""
