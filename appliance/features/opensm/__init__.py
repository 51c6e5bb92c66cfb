"""This feature runs a subnet manager for fabrics that have no other. Its config section is `subnet_manager`."""
