"""This feature provides dynamic routing with FRR. Its config sections are `bgp` and `frr`."""

CONFIG_FILE = "appliance-frr.conf"  # in the run directory
