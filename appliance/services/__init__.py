"""The files through which we run others' programs: OpenSM, dnsmasq and the DHCP client."""
