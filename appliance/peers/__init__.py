"""The hosts on InfiniBand: their addresses, paths and connections."""
