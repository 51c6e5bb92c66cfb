"""IGMP and MLD as a querier needs them, without I/O or a clock."""
