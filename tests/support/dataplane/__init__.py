"""Runs the real dataplane on in-memory devices."""
