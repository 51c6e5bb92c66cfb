# ssh, DNS, NTP and syslog on a port of their own, which works whatever becomes of the gateway's services.
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", mtu: 9000, addresses: [192.0.2.1/24]}
infiniband:
  ib0: {addresses: [198.51.100.1/24]}
management:
  port: eno1
  addresses: [203.0.113.2/24]  # or dhcp, which also brings the next three
  routers: [203.0.113.1]
  dns: [203.0.113.5]
  ntp: [time.example.org]
  syslog: tcp://logs.example.org
