# {"action": "set-mtu 198.51.100.11 1500", "user": "operator@203.0.113.7", "settings": [{"target": "198.51.100.11", "key": "mtu", "value": "1500"}], "time": 1798717065.6958795}
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 1500  # as the switch has it
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    addresses: [198.51.100.1/24]
peers:
  - {match: "198.51.100.11", mtu: 1500}
