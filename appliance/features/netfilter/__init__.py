"""This feature provides NAT, the firewall, and the rules that guard the gateway's own services.

Its config sections are `nat`, `firewall` and `flows`.
"""
