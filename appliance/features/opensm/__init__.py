"""A subnet manager for fabrics that have no other: `subnet_manager`."""
