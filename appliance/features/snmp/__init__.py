"""This feature answers SNMP and sends traps, through net-snmp. Its config section is `snmp`."""
