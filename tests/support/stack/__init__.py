"""Runs the real daemon and the real dataplane together, on a simulated fabric."""
