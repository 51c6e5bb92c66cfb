#!/usr/bin/python3
from ..module_utils.applianctl import set_for_targets

DOCUMENTATION = """
module: mtu
short_description: Set the MTU of links, hosts or the default routes
description: It works as C(applianctl set-mtu) does, and returns the same keys.
author: The appliance project
extends_documentation_fragment: [appliance.gateway.change, appliance.gateway.change.targets]
options:
  mtu:
    description: A number of bytes, or V(auto).
    type: raw
    required: true
"""

EXAMPLES = """
- appliance.gateway.mtu:
    targets: [ib0, "gpu[001-064]"]
    mtu: 4092
"""


def main() -> None:
    set_for_targets("mtu", {"type": "raw"})


if __name__ == "__main__":
    main()
