"""Lists the features. Each one is a folder here, and no code outside that folder imports it by name.

The gateway looks for these modules in each folder:

- `config`, if it exists, has `SECTIONS`, the feature's top-level keys. See `Section` in config/model.py.
- `feature` has `FEATURE`, the class that runs in applianced. See gateway/feature.py.
- `commands`, if it exists, has the feature's commands for applianctl, and may have `status_lines`. For the
  support bundle, it may name `SUPPORT_CALLS` whose replies go in, and a `SECRET_FILE` that stays out.
- `setup`, if it exists, has `PART`, the feature's part in `applianctl setup`. See cli/interview.py.
- `metrics`, if it exists, has `gauges`, which picks the feature's metrics out of its status.
- `state`, if it exists, has `STATE`, the files of the feature's service that belong in a backup.
- `first_boot`, if it exists, has `unpack`, which takes a backup that the first boot has found.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

# This maps each feature to the names of its applianctl commands. The features' sections are read in this order.
# `redundancy` comes first because other sections may name its virtual addresses.
FEATURES: dict[str, tuple[str, ...]] = {
    "redundancy": ("drain", "undrain", "takeover"),
    "liveness": ("forget",),
    "lldp": (),
    "multicast": ("groups",),
    "netfilter": ("flows", "rules"),
    "sharing": ("set-rate", "rates"),
    "opensm": (),
    "frr": (),
    "dhcp": ("leases",),
    "metrics": (),
    "snmp": (),
    "sflow": (),
    "management": (),
    "users": (),
    "https_api": (),
    "backup": ("backup", "restore"),
}


def collect(module: str, name: str) -> list[Any]:
    """Returns the attribute `name` from each feature's `module`. A feature that lacks either is left out."""
    paths = (f"{__name__}.{feature}.{module}" for feature in FEATURES)
    modules = [import_module(path) for path in paths if find_spec(path)]
    return [getattr(each, name) for each in modules if hasattr(each, name)]
