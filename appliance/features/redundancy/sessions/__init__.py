"""Carries the flows of NAT and the firewall to the partners, so that they survive a failover.

On each gateway, conntrackd reports Linux's flows and puts the partners' flows straight into Linux. It authenticates
nothing, and can repair losses toward only one partner. So it talks only to a relay on the same machine, which keeps a
TCP connection to each partner inside WireGuard. The relay is a service of its own, and goes on while applianced
restarts. It also moves each tenant's flows to the zone that their VRF has here.

carrier.py is the part in applianced, and exchange.py defines the files through which the two talk.
"""
