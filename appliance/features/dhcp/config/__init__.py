"""The config sections of this feature."""

from appliance.features.dhcp.config.dhcp import DHCP
from appliance.features.dhcp.config.dns import DNS

SECTIONS = DHCP, DNS
