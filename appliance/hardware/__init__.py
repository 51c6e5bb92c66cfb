"""The machine's CPUs, NICs and adapters, and how the dataplane takes a NIC from Linux."""
