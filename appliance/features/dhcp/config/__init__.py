"""The config sections of this feature."""

from appliance.features.dhcp.config.dhcp import DHCP
from appliance.features.dhcp.config.dns import DNS
from appliance.features.dhcp.config.ipv6 import ADVERTISEMENTS, DHCPV6

SECTIONS = DHCP, DNS, ADVERTISEMENTS, DHCPV6
