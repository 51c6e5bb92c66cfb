"""Two gateways that share addresses by VRRP: `redundancy`."""
