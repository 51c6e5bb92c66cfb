"""This feature tells hosts about their network, as a DHCP server or relay, a DNS forwarder and an IPv6 router.

Its config sections are `dhcp`, `dns`, `router_advertisements` and `dhcpv6`.
"""
