#!/usr/bin/python3
from ansible.module_utils.basic import AnsibleModule

from ..module_utils.applianctl import ask

DOCUMENTATION = """
module: facts
short_description: Gather facts about a gateway
description: The fact C(gateway) gets what C(applianctl status) prints as JSON, such as C(health) and C(links).
author: The appliance project
options:
  include:
    description: Further lists to add to the fact. That of the peers is called C(peer_list).
    type: list
    elements: str
    choices: [peers, routes, leases]
    default: []
"""

EXAMPLES = """
- appliance.gateway.facts:
- ansible.builtin.assert:
    that: ansible_facts.gateway.health == 'ok'
"""


def main() -> None:
    keys = {"peers": "peer_list", "routes": "routes", "leases": "leases"}  # The status has `peers` for their counts.
    include = {"type": "list", "elements": "str", "choices": list(keys), "default": []}
    module = AnsibleModule({"include": include}, supports_check_mode=True)
    facts = ask(module, "status") | {keys[name]: ask(module, name) for name in module.params["include"]}
    module.exit_json(changed=False, ansible_facts={"gateway": facts})


if __name__ == "__main__":
    main()
