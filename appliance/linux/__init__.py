"""The Linux side: twins, routes, neighbours, the host firewall and the binding of NICs."""
