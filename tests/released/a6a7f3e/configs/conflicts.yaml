# a6a7f3e accepted these mistakes. CHANGELOG.md lists them under "Configs that are now refused".
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", addresses: 192.0.2.1/24}
infiniband:
  ib0: {addresses: 198.51.100.1/24}
routes:
  - {to: default, via: 192.0.2.254}
  - {to: 198.18.1.0/24, via: 192.0.2.9}
  - {to: 198.18.2.0/24, via: 192.0.2.255}
nat:
  - {from: 198.51.100.0/24, out: eth0, pool: 192.0.2.250-254}
firewall: {rules: [{action: deny, to: 192.0.2.9}]}
dhcp: {ib0: {range: 198.51.100.2-199}}
redundancy: {id: 51, addresses: [192.0.2.9, 198.51.100.9]}
