# Values other than the defaults, so that a key that is read and then ignored shows.
version: 1
ethernet:
  up0: {port: "52:54:00:12:34:56", mtu: 4000, addresses: [dhcp, 192.0.2.1/24, "2001:db8:e::1/64"], reverse_path: strict}
  bond0: {port: [ens4, "0000:05:00.0/2"], bond: active-backup, vlan: 4094, addresses: 198.18.4.1/24, vrf: blue}
  slow0: {port: enx525400abcdef, driver: af_packet, mtu: 576}
infiniband:
  ib0:
    port: ["0x0002c90300a1b2c1", mlx4_0/2]
    pkey: 0x7fff
    mode: connected
    mtu: 32000
    addresses: [198.51.100.1/24, "2001:db8:b::1/64"]
    reverse_path: strict
  ib1: {port: mlx5_1/1, pkey: 0x8002, mode: datagram, mtu: 2044, addresses: 198.18.5.1/24, vrf: blue}
  ib2: {port: mlx5_1/1, pkey: 0x8003}
bridges:
  br0: {links: [slow0, ib2], addresses: 203.0.113.1/24, reverse_path: strict}
peers:
  - {match: "0x0002c90300a1b2c3", mode: auto, mtu: 4092, mss: clamp}
  - {match: "2001:db8:b::100/120", mode: connected, mss: off}
  - {match: 198.51.100.77, mtu: 576}
routes:
  - {to: 198.18.6.0/24, via: 198.18.4.254, vrf: blue, metric: 4294967295}
  - {to: "2001:db8:f::/48", via: "fe80::1", link: ib0, mtu: 1280}
  - {to: 198.18.8.0/24, link: up0}
multicast:
  learn: br0
  groups: [{group: "ff3e::1234", links: ib0}]
mss: translate
connections: {limit: 4096, idle_timeout: 86400}
dataplane: {workers: 3, cpus: [2, 4-5], buffers: 65536}
metrics: {address: "2001:db8:e::1", port: 19470, node_port: off}
management:
  port: "0000:06:00.0"
  addresses: [198.18.0.2/24, "2001:db8:a::2/64"]
  routers: [198.18.0.1, "2001:db8:a::1"]
  dns: "2001:db8:a::5"
  ntp: [198.18.0.6, time.example.org]
  syslog: 198.18.0.7
  in_band: [ib0, br0]
nat:
  - from: [198.51.100.0/25, 198.51.100.130-140]
    out: up0
    forward:
      - {port: 5353, to: 198.51.100.12, protocol: udp}
  - {from: "2001:db8:b::/64", out: up0, except: "2001:db8:e::100/120", pool: "2001:db8:e::8"}
firewall:
  rules:
    - {action: allow, from: up0, to: [ib0, "2001:db8:b::/64"], protocol: [icmp, gre, esp, 89]}
    - {action: allow, to: 198.51.100.20-30, protocol: sctp, ports: 1024-65535}
    - {action: deny}
  outbound_only: [ib0, br0]
flows: {offload_above: off, limit: 1}
subnet_manager:
  partitions:
    - {pkey: 0x8003, mtu: 4096}
dhcp:
  ib0:
    leases: [{match: "0x0002c90300a1b2c3", address: 198.51.100.11}]
    lease_time: 2d
  br0:
    range: 203.0.113.100-199
    leases: [{match: "52:54:00:00:00:08", address: 203.0.113.8, name: printer}]
    lease_time: 30m
dns: {links: br0}
bgp:
  as: 4200000000
  router_id: 198.18.255.1
  neighbours:
    - {address: "2001:db8:e::fe", as: 64497}
  announce: [br0, up0]
redundancy:
  - {id: 1, addresses: ["2001:db8:e::9", "2001:db8:b::9"], priority: 1, failback: off}
  - {id: 255, addresses: 198.51.100.9, priority: 254, failback: 2m, standby: on}
