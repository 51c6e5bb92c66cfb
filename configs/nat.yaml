# A private cluster behind one public address. The Ethernet needs no route back to it.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
infiniband:
  ib0: {addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
nat:
  - from: 198.51.100.0/24
    out: eth0
    except: [192.0.2.128/25]  # storage, which has a route and sees the real addresses
    forward:
      - {port: 2222, to: 198.51.100.11:22}
firewall:
  rules:
    - {action: allow, from: 192.0.2.128/25, to: ib0}
    - {action: deny, from: ib0, protocol: tcp, ports: 25}
  outbound_only: ib0  # Unlike NAT's own block, this covers every link and host
