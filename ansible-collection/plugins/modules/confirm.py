#!/usr/bin/python3
from ansible.module_utils.basic import AnsibleModule

from ..module_utils.applianctl import ask

DOCUMENTATION = """
module: confirm
short_description: Keep a change that was made with confirm_within
description: It works as C(applianctl confirm) does. In check mode it says whether a change waits.
author: The appliance project
"""

EXAMPLES = """
- appliance.gateway.confirm:
"""


def main() -> None:
    module = AnsibleModule({}, supports_check_mode=True)
    if module.check_mode:
        module.exit_json(changed=bool(ask(module, "status").get("unconfirmed")))
    module.exit_json(**ask(module, "confirm"))


if __name__ == "__main__":
    main()
