"""This feature lets a pair of gateways share addresses by VRRP. Its config section is `redundancy`."""
