"""The documentation that the modules share."""


class ModuleDocFragment:
    DOCUMENTATION = """
options:
  confirm_within:
    description: The gateway undoes the change unless M(appliance.gateway.confirm) runs within this time, such as V(3m).
    type: str
notes:
  - It honours check mode and diff mode. A diff has stars in place of secrets.
"""

    TARGETS = """
options:
  targets:
    description: Links, addresses, prefixes, GUIDs, hosts' names or Slurm host lists. Each is one item of the list.
    type: list
    elements: str
    required: true
  vrf:
    description: The only VRF in which a host's setting applies.
    type: str
"""
