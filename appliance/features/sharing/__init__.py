"""Shares the gateway out: the rates of links and of `peers` rules, and the priorities of VLANs."""
