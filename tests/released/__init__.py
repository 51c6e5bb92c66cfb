"""Checks that the current code stays compatible with what has been released. See README.md."""
