# The dataplane runs four workers on the listed CPUs. By default, the gateway chooses workers and CPUs from its ports.
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 9000
    addresses: [192.0.2.1/24]
infiniband:
  ib0:
    addresses: [198.51.100.1/24]
dataplane:
  workers: 4
  cpus: [2-4, 6]
  buffers: auto
