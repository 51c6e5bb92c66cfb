# One ConnectX-3 has InfiniBand on its first port and Ethernet on its second. The gateway serves two partitions.
version: 1
ethernet:
  eth0:
    port: "0000:05:00.0/2"
    mtu: 9000
    addresses: [192.0.2.1/24]
infiniband:
  compute:
    port: mlx4_0/1
    pkey: 0x8001
    addresses: [198.51.100.1/24]
  storage:
    port: mlx4_0/1
    pkey: 0x8002
    mode: datagram
    addresses: [203.0.113.1/24]
