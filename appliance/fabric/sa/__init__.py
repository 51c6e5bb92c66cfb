"""Subnet administration: multicast groups and paths."""
