"""Carries the flows of NAT and the firewall to the partners, so that they survive a failover.

On each gateway, a relay hears of Linux's flows and puts the partners' flows straight into Linux, each in the zone that
its VRF has there. It keeps a TCP connection to each partner inside WireGuard. The relay is a service of its own, and
goes on while applianced restarts. carrier.py is the part in applianced, and exchange.py defines the files through which
the two talk.
"""
