# ssh, DNS, NTP and syslog use a separate port, which keeps working even if the gateway's services fail.
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", mtu: 9000, addresses: [192.0.2.1/24]}
infiniband:
  ib0: {addresses: [198.51.100.1/24]}
management:
  port: eno1
  addresses: [203.0.113.2/24]  # With "dhcp" here, the lease also supplies routers, dns and ntp.
  routers: [203.0.113.1]
  dns: [203.0.113.5]
  ntp: [time.example.org]
  syslog: tcp://logs.example.org
