"""Declares the config key `lldp`."""

from appliance.config import kinds
from appliance.config.model import Section

LLDP = Section(
    "lldp", kinds.SWITCH, "With on, the gateway speaks LLDP on its Ethernet links.", default=False, shown="off"
)
SECTIONS = (LLDP,)
