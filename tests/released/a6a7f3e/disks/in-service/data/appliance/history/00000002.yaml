# {"action": "set-mtu ib0 9000", "user": "operator@203.0.113.7", "settings": [{"target": "ib0", "key": "mtu", "value": "9000"}], "time": 1798717057.9121535}
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 1500  # as the switch has it
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    addresses: [198.51.100.1/24]
    mtu: 9000
