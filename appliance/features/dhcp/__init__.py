"""The DHCP server and relay, and the DNS forwarder: `dhcp` and `dns`."""
