# This is the master of a pair whose sessions survive a failover. The other gateway has the .3 addresses, priority 100
# and the same key. Make your own key with: head -c 24 /dev/urandom | base64
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.2/24, "2001:db8:e::2/64"]}
infiniband:
  ib0: {addresses: [198.51.100.2/24, "2001:db8:b::2/64"]}
nat:
  - {from: 198.51.100.0/24, out: eth0}    # Servers see the shared address, 192.0.2.1.
firewall: {outbound_only: ib0}
redundancy:
  id: 51
  priority: 200
  addresses: [192.0.2.1, "2001:db8:e::1", 198.51.100.1, "2001:db8:b::1"]
  key: replace-this-with-your-own
