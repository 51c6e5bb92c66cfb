"""Keeps track of the hosts on InfiniBand, with their addresses, paths and connections."""
