"""The running Ethernet links, InfiniBand links and bridges."""
