# A private cluster shares one public address, so the Ethernet side needs no route back to the cluster.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
infiniband:
  ib0: {addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
nat:
  - from: 198.51.100.0/24
    out: eth0
    except: [192.0.2.128/25]  # The storage has a route to the cluster, and sees its real addresses.
    forward:
      - {port: 2222, to: 198.51.100.11:22}
firewall:
  rules:
    - {action: allow, from: 192.0.2.128/25, to: ib0}
    - {action: deny, from: ib0, protocol: tcp, ports: 25}
  outbound_only: ib0  # NAT alone blocks only eth0, and exempts the storage. This blocks every link and host.
