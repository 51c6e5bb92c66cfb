"""Connection management for IPoIB's connected mode (RFC 4755).

Connections are one-way: each side sends only on those it opened. `outbound` opens ours, `inbound` accepts the
peers', and `manager` takes in the messages and events for both.
"""
