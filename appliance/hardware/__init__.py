"""Finds the machine's CPUs, NICs and adapters, and takes NICs from Linux for the dataplane."""
