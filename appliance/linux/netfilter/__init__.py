"""Access to nftables and conntrack. The gateway's own rules are in features/netfilter."""
