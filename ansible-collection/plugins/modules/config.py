#!/usr/bin/python3
from ansible.module_utils.basic import AnsibleModule

from ..module_utils.applianctl import CHANGE, change

DOCUMENTATION = """
module: config
short_description: Run and save a gateway's whole config
description: It works as C(applianctl config apply) does, and returns the same keys.
author: The appliance project
extends_documentation_fragment: [appliance.gateway.change]
options:
  content:
    description: The config's text. It is never logged.
    type: str
    required: true
"""

EXAMPLES = """
- appliance.gateway.config:
    content: "{{ lookup('ansible.builtin.file', 'gw1.yaml', rstrip=false) }}"
"""


def main() -> None:
    content = {"type": "str", "required": True, "no_log": True}
    module = AnsibleModule({"content": content} | CHANGE, supports_check_mode=True)
    change(module, ["config", "apply"], ["-"], module.params["content"])


if __name__ == "__main__":
    main()
