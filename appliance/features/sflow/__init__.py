"""This feature sends samples of the traffic, and the links' counters, to sFlow collectors. Its section is `sflow`."""
