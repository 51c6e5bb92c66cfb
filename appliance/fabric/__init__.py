"""Implements InfiniBand's management protocols: subnet administration (SA) and connection management (CM).

Only `discovery`, `umad` and `loopback` touch the adapter. The protocols are state machines that do no I/O and read no
clock. The caller passes them each message with the current time, and carries out the actions that they queue. Their
`deadline` tells the caller when to call `on_timer`.
"""
