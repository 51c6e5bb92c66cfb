"""Dynamic routing with FRR: `bgp` and `frr`."""
