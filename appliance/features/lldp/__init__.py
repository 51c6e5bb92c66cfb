"""This feature speaks LLDP on the Ethernet links. Its config key is `lldp`."""
