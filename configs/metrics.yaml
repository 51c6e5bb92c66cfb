# Prometheus can scrape 192.0.2.1. Port 9470 has the gateway's metrics, and port 9100 has the machine's.
# The files for Prometheus itself are in monitoring/.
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
