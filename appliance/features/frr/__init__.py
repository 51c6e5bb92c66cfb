"""This feature provides dynamic routing with FRR. Its config sections are `bgp` and `frr`."""
