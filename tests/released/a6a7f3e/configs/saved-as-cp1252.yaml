# Saved as cp1252, in Zürich.
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", mtu: 9000, addresses: 192.0.2.1/24}
