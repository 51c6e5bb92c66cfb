"""Lists this feature's one config section, which is `redundancy`."""

from appliance.features.redundancy.config.groups import REDUNDANCY

SECTIONS = (REDUNDANCY,)
