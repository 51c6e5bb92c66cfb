"""Holds today's code to what has been released. See README.md."""
