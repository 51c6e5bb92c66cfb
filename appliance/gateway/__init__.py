"""Brings Linux and the dataplane in line with the config, and defines what a feature is."""
