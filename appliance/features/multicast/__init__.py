"""This feature forwards multicast to the links that have listeners. Its config section is `multicast`."""
