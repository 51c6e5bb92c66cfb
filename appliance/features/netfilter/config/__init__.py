"""Lists this feature's config sections, which are `nat`, `firewall` and `flows`."""

from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.flows import FLOWS
from appliance.features.netfilter.config.nat import NAT

SECTIONS = NAT, FIREWALL, FLOWS
