"""This feature is a DHCP server or relay, and a DNS forwarder. Its config sections are `dhcp` and `dns`."""
