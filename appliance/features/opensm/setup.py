"""Offers in `applianctl setup` to run a subnet manager, if the fabric has none."""

import click

from appliance.cli.interview import Interview, SetupPart
from appliance.cli.starter import Answers
from appliance.core.varlink import Json
from appliance.features.opensm.config import parse_fabric_mtu


class SubnetManagerSetup(SetupPart):
    OPTIONS = (
        click.Option(["--subnet-manager"], metavar="MTU", help="Run a subnet manager, with an MTU of 2048 or 4096."),
    )
    _mtu: int | None = None

    def ask_about_fabric(self, interview: Interview, port: Json) -> int | None:
        if interview.given["subnet_manager"] or _is_wanted(interview, port):
            self._mtu = interview.ask("subnet_manager", "The fabric's MTU, 2048 or 4096", parse_fabric_mtu, "2048")
        return self._mtu

    def section(self, answers: Answers) -> list[str]:
        if self._mtu is None:
            return []
        return [
            "# OpenSM, for as long as the fabric has no other subnet manager.",
            f"subnet_manager: {{mtu: {self._mtu}}}",
        ]


def _is_wanted(interview: Interview, port: Json) -> bool:
    if not (interview.asks and port["has_subnet_manager"] is False):
        return False
    interview.say("", f"No subnet manager answers on {port['port']}, and a fabric needs one.")
    return click.confirm("Run one here, for as long as there is no other?", default=True, err=True)


PART = SubnetManagerSetup
