"""The config: its model, and how it is read, changed and saved."""
