# {"action": "config edit", "user": "operator@203.0.113.7", "settings": [], "time": 1798717058.0881858}
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 1500  # as the switch has it
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    addresses: [198.51.100.1/24]
dhcp:
  eth0: {range: 192.0.2.100-199}
  ib0:
    range: 198.51.100.100-199
    leases: [{match: "0x0002c90300a1b2c3", address: 198.51.100.11, name: node11}]
mss: translate  # for the hall in Zürich
