"""NAT, the firewall, and the rules that guard the gateway's own services: `nat`, `firewall` and `flows`."""
