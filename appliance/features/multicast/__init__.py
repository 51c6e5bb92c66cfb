"""Forwards multicast to the links that have listeners: `multicast`."""
