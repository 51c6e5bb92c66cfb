"""Defines the config, and reads, checks, changes and saves it."""
