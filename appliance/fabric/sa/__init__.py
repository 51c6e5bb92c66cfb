"""Talks to the subnet administrator (SA), to join multicast groups and to find paths."""
