# Prometheus may ask on 192.0.2.1: port 9470 for the gateway, and 9100 for the machine. See monitoring/.
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 9000
    addresses: [192.0.2.1/24]
infiniband:
  ib0:
    addresses: [198.51.100.1/24]
metrics:
  address: 192.0.2.1
