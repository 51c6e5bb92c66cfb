version: 1
ethernet:
  eth0: {port: "0000:03:00.0", mtu: 9000, addresses: [192.0.2.1/24], vrf: default, reverse_path: strict}
  eth2: {port: "0000:04:00.0", driver: af_packet, pause: off}
  eth3: {port: ["0000:05:00.0", "0000:05:00.1"], bond: lacp}
  eth1: {port: "0000:03:00.0", vlan: 7, rate: 10G, vlan_priorities: {ef: 5}}
infiniband:
  ib0: {port: mlx5_0/1, pkey: 0xffff, mode: auto, mtu: auto, addresses: 198.51.100.1/24, vrf: default, reverse_path: off}
  ib1: {port: [mlx5_0/1, mlx5_1/1], pkey: 0x8001, bond: balance, rate: 500M, service_levels: {26: 1}}
bridges:
  br0: {links: [eth1, ib1], addresses: [203.0.113.1/24, "2001:db8:7::1/64"], vrf: red, reverse_path: off}
peers:
  - {match: 198.51.100.10-20, mode: datagram, mtu: 1500, mss: translate}
  - {match: 198.51.100.77, vrf: default, rate: 800k}
routes:
  - {to: default, via: 192.0.2.254, link: eth0, vrf: default, mtu: 1500, metric: 10}
multicast:
  learn: [eth0, ib0]
  groups:
    - {group: 239.1.2.3, links: [eth0, ib0]}
mss: clamp
connections: {limit: 100, idle_timeout: 60}
dataplane: {workers: 2, cpus: [2-3], buffers: 32768}
metrics: {address: 192.0.2.1, port: 9470, node_port: 9100}
management:
  port: eno1
  addresses: [198.18.0.2/24]
  routers: [198.18.0.1]
  dns: [198.18.0.5]
  ntp: [time.example.org]
  syslog: tcp://logs.example.org:514
  in_band: [eth0]
nat:
  - from: 198.51.100.0/24
    out: eth0
    except: [192.0.2.128/25]
    pool: 192.0.2.8-11
    forward:
      - {port: 2222, to: 198.51.100.11:22, protocol: tcp, address: 192.0.2.8}
  - {from: 203.0.113.11, out: eth0, vrf: red, pool: 192.0.2.20, one_to_one: on, to: 192.0.2.128/25}
firewall:
  rules:
    - {action: allow, from: [eth0, 192.0.2.0/25], to: ib0, protocol: [tcp, udp], ports: [22, 27000-27009]}
    - {action: reject, ports: 25, vrf: [default, red], name: mail, log: on}
  outbound_only: ib0
  include: /etc/appliance/site.nft
  include_vrfs: all
flows: {offload_above: 200, limit: 1000}
subnet_manager:
  mtu: 4096
  partitions:
    - {pkey: 0x8001, mtu: 2048, members: ["0x0002c90300a1b2c3"]}
dhcp:
  eth0: {relay: 198.18.0.67}
  ib0:
    range: 198.51.100.100-199
    leases:
      - {match: "0x0002c90300a1b2c3", address: 198.51.100.11, name: node11}
    lease_time: 12h
    dns: [192.0.2.53]
    domain: cluster.example.org
    mtu: auto
    default_route: off
    routes: [{to: 203.0.113.0/24, via: 198.51.100.254}]
    boot: [{architecture: uefi-x64, server: 192.0.2.69, file: "http://192.0.2.69/ipxe.efi"}]
dns: {links: [ib0, br0], servers: [192.0.2.53], tenants: [{vrf: red, servers: [203.0.113.53], domains: [red.example]}]}
router_advertisements:
  br0: {mtu: 1500, slaac: off, default_route: off, dns: ["2001:db8:e::53"]}
dhcpv6:
  br0: {relay: "2001:db8:e::547"}
bgp:
  as: 64512
  router_id: 192.0.2.1
  neighbours:
    - {address: 192.0.2.254, as: 64496, bfd: on, vrf: default, max_routes: 1000}
  announce: [ib0]
  announce_pools: [eth0]
frr: {include: /etc/appliance/frr.conf, links: [eth0]}
redundancy:
  - {id: 51, addresses: [192.0.2.100, 198.51.100.250], priority: 200, failback: 30, standby: off, key: 0123456789abcdef,
     balance: off, partners: [192.0.2.3, 198.51.100.3]}
lldp: on
users:
  root_login: off
  ssh_authorities: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB site"]
  accounts:
    netadmin:
      role: admin
      ssh_keys: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA desk"]
      password_hash: "$6$salt$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
      certificates: [automation.example.org]
    spare: {role: admin}
api:
  address: 192.0.2.1
  port: 8443
  certificate: /etc/appliance/api.pem
  private_key: /etc/appliance/api.key
  client_authority: /etc/appliance/clients.pem
snmp:
  address: 192.0.2.1
  port: 161
  users:
    - {name: monitor, auth_password: the-first-word, privacy_password: the-second-word, auth: sha-512}
  community: a-third-word
  traps:
    - {to: "198.18.0.5:1162", user: monitor}
  location: rack 7
  contact: noc@example.org
sflow: {collectors: [198.18.0.5], sampling: 4096, interval: 30, address: 198.18.0.2}
