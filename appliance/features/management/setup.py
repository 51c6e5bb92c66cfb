"""Asks in `applianctl setup` where ssh comes in."""

from functools import partial

import click

from appliance.cli.interview import Interview, SetupPart, parse_addresses, parse_router, pick_nic
from appliance.cli.starter import Answers, addresses_line, with_remark
from appliance.config.values import parse_ethernet_port
from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import Refused
from appliance.core.varlink import Json

_NONE, _IN_BAND = "none", "in-band"


def _parse_addresses_or_dhcp(text: str) -> list[IPInterface]:
    return [] if text.lower() == "dhcp" else parse_addresses(text)


class ManagementSetup(SetupPart):
    OPTIONS = (
        click.Option(["--management"], metavar="PORT", help="Where ssh comes in: a port, in-band or none."),
        click.Option(
            ["--management-address"],
            metavar="ADDR",
            multiple=True,
            help="The gateway's address on the management port. By default dhcp.",
        ),
        click.Option(["--management-router"], metavar="ADDR", help="With a fixed address, its router."),
    )

    def __init__(self) -> None:
        self._port = _NONE
        self._addresses: list[IPInterface] = []
        self._router: IPAddress | None = None

    def ask(self, interview: Interview, nic: Json) -> None:
        nics = interview.found["ethernet"]

        def parse(text: str) -> str:
            if text.lower() in {_NONE, _IN_BAND}:
                return text.lower()
            if (chosen := pick_nic(nics, text)) is nic:
                raise Refused(f"{text} is the Ethernet link's port", "name another, or in-band")
            return str(parse_ethernet_port(chosen["port"]))

        if not (interview.given["management"] or interview.found["manages_network"]):
            return
        # The default is a port that has addresses, because the user may be logged in through it.
        others = [each["port"] for each in nics if each is not nic and each["addresses"]]
        interview.say("", "ssh can come by a port of its own, or in-band over the Ethernet link.")
        self._port = interview.ask("management", "Management port, in-band or none", parse, [*others, _NONE][0])
        if self._port in {_NONE, _IN_BAND}:
            return
        self._addresses = interview.ask("management_address", "Our addresses there", _parse_addresses_or_dhcp, "dhcp")
        if self._addresses:
            self._router = interview.ask(
                "management_router", "Its router", partial(parse_router, self._addresses), _NONE
            )

    def section(self, answers: Answers) -> list[str]:
        if self._port == _NONE:
            return []
        if self._port == _IN_BAND:
            return ["management:", with_remark(f"  in_band: [{'br0' if answers.is_bridge else 'eth0'}]", "accepts ssh")]
        return [
            "management:",
            with_remark(f'  port: "{self._port}"', "stays with Linux"),
            addresses_line(self._addresses, indent=2) if self._addresses else "  addresses: dhcp",
            *([f'  routers: ["{self._router}"]'] if self._router else []),
        ]


PART = ManagementSetup
