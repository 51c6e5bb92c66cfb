"""Runs the whole daemon, with stand-ins for the dataplane and the fabric."""
