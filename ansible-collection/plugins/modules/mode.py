#!/usr/bin/python3
from ..module_utils.applianctl import set_for_targets

DOCUMENTATION = """
module: mode
short_description: Set how a gateway sends to InfiniBand peers
description: It works as C(applianctl set-mode) does, and returns the same keys.
author: The appliance project
extends_documentation_fragment: [appliance.gateway.change, appliance.gateway.change.targets]
options:
  mode:
    description: The mode.
    type: str
    choices: [auto, connected, datagram]
    required: true
"""

EXAMPLES = """
- appliance.gateway.mode:
    targets: [198.51.100.12]
    mode: datagram
"""


def main() -> None:
    set_for_targets("mode", {"type": "str", "choices": ["auto", "connected", "datagram"]})


if __name__ == "__main__":
    main()
