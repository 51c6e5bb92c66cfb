"""This feature packs all that makes a gateway into one file, and restores that onto the same gateway or a spare."""
