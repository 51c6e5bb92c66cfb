"""Manages the connections of IPoIB's connected mode (RFC 4755).

Connections are one-way: each side sends only on the connections that it opened. `outbound` opens ours, `inbound`
accepts those of the peers, and `manager` receives the messages and events for both.
"""
