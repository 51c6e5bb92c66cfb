"""LLDP on the Ethernet links: `lldp`."""
