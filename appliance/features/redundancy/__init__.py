"""This feature lets two to four gateways share addresses by VRRP. Its config section is `redundancy`."""
