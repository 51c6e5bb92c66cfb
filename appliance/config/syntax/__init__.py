"""The config's YAML as nodes with positions, and edits of its text. Nothing here knows a key."""
