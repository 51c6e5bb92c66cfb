"""Access to Linux: twins, VRFs, routes, neighbours, sysctls, nftables and systemd units."""
