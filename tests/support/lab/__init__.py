"""Holds the helpers for the tests that run in the lab."""
