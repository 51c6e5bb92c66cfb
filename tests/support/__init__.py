"""Holds the helpers that more than one level of tests uses."""
