"""Parses YAML into nodes with positions, and edits its text in place. Nothing here knows the config's keys."""
