# A gateway that fits into a site: named users, the API, SNMP and sFlow, all on the management port.
# Replace the keys and the passwords. docs/api.md shows how to make the API's three files.
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", mtu: 9000, addresses: [192.0.2.1/24]}
infiniband:
  ib0: {addresses: [198.51.100.1/24]}
management: {port: eno1, addresses: [203.0.113.2/24], syslog: 203.0.113.5}
users:
  accounts:
    netadmin:
      role: admin
      ssh_keys: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"]
    dashboard: {role: observer, certificates: [dashboard.example.org]}
api:
  address: 203.0.113.2
  certificate: /etc/appliance/api.pem
  private_key: /etc/appliance/api.key
  client_authority: /etc/appliance/clients.pem
snmp:
  address: 203.0.113.2
  users:
    - {name: monitor, auth_password: replace-this-word, privacy_password: replace-this-too}
  traps:
    - {to: 203.0.113.5, user: monitor}
sflow: {collectors: [203.0.113.5]}
