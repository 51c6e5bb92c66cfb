# {"action": "found at start", "user": null, "settings": [], "time": 1798717079.5641646}
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 1500  # as the switch has it
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    addresses: [198.51.100.1/24]
