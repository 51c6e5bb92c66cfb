"""Suggests NAT in the config that `applianctl setup` writes."""

from appliance.cli.interview import SetupPart
from appliance.cli.starter import Answers


class NatSetup(SetupPart):
    def suggestion(self, answers: Answers) -> list[str]:
        if answers.is_bridge:
            return []
        subnet = answers.infiniband_addresses[0].network
        return ["# If the Ethernet has no route back.", f'# nat: [{{from: "{subnet}", out: eth0}}]']


PART = NatSetup
