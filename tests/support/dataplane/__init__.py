"""The real dataplane on in-memory devices."""
