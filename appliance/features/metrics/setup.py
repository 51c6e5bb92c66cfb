"""Suggests metrics in the config that `applianctl setup` writes."""

from appliance.cli.interview import SetupPart
from appliance.cli.starter import Answers


class MetricsSetup(SetupPart):
    def suggestion(self, answers: Answers) -> list[str]:
        return ["# For Prometheus.", f'# metrics: {{address: "{answers.ethernet_addresses[0].ip}"}}']


PART = MetricsSetup
