"""Asks the questions of `setup`. An option answers its question, and without a terminal the default does."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import click

from appliance.cli import frame, layout
from appliance.cli.starter import Answers
from appliance.config import values
from appliance.config.scalars import Mss
from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import Refused, listed
from appliance.core.limits import MAX_ETHERNET_MTU
from appliance.core.varlink import Json

T = TypeVar("T")


def _parse_ethernet_mtu(text: str) -> int:
    if (mtu := values.parse_mtu(text) or 1500) > MAX_ETHERNET_MTU:
        raise Refused(f"MTU {mtu} is too large for Ethernet", f"use {MAX_ETHERNET_MTU} or less")
    return mtu


def parse_addresses(text: str) -> list[IPInterface]:
    return [values.parse_link_ip(word) for word in text.replace(",", " ").split() or [text]]


def parse_router(own: list[IPInterface], text: str) -> IPAddress | None:
    if text.lower() == "none":
        return None
    router = values.parse_address(text)
    if not any(router in each.network for each in own) or any(router == each.ip for each in own):
        raise Refused(
            f"{router} is not another host in {listed((each.network for each in own), 'or')}", "name one, or none"
        )
    return router


def _pick(choices: list[Json], parse: Callable[[str], object], names: Iterable[str], text: str) -> Json:
    keys = list(names)
    wanted = str(parse(text))
    for choice in choices:
        if wanted in (choice[key] for key in keys):
            return choice
    raise Refused(f"this machine has no {wanted}", f"use {listed((each[keys[0]] for each in choices), 'or')}")


def pick_nic(nics: list[Json], text: str) -> Json:
    return _pick(nics, values.parse_ethernet_port, ("port", "name", "mac"), text)


class Interview:
    def __init__(self, found: Json, given: dict[str, Any], asks: bool) -> None:
        self.found = found
        self.given = {name: " ".join(value) if isinstance(value, tuple) else value for name, value in given.items()}
        self.asks = asks

    def hold(self, parts: list["SetupPart"]) -> Answers:
        nic = self._ethernet_port()
        mtu = self.ask("ethernet_mtu", "MTU of that Ethernet", _parse_ethernet_mtu, "9000")
        near = self.ask("ethernet_address", "Our addresses there, like 192.0.2.1/24", parse_addresses)
        port = self._infiniband_port()
        fabric_mtu = max((part.ask_about_fabric(self, port) or 0 for part in parts), default=0)
        partition = self._partition(port, fabric_mtu)
        far = self._infiniband_addresses(near)
        self.say("")
        answers = Answers(
            ethernet_port=nic["port"],
            ethernet_remark=", ".join(filter(None, (nic["name"], nic["mac"]))),
            ethernet_mtu=mtu,
            ethernet_addresses=near,
            guid=port["guid"],
            infiniband_remark=port["port"],
            pkey=partition["pkey"],
            datagram_mtu=partition["datagram_mtu"],
            infiniband_addresses=far,
            router=self.ask("router", "Default router", partial(parse_router, near + far), "none"),
            mss=self._mss(mtu, partition["datagram_mtu"]),
        )
        for part in parts:
            part.ask(self, nic)
        return answers

    def say(self, *paragraphs: str) -> None:
        if self.asks:
            frame.echo((line for each in paragraphs for line in layout.fold(each, layout.width())), err=True)

    def _show(self, option: str, headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> None:
        if self.asks and not self.given[option]:
            frame.echo(["", *layout.table(headings, rows)], err=True)

    def ask(self, option: str, question: str, parse: Callable[[str], T], default: str | None = None) -> T:
        if self.given[option] or not self.asks:
            if not (answer := self.given[option] or default):
                raise Refused(f"setup needs --{option.replace('_', '-')}", "give it, or run setup on a terminal")
            return parse(answer)
        while True:
            try:
                return parse(click.prompt(question, default, err=True).strip())
            except Refused as refusal:
                frame.report(refusal)

    def _ethernet_port(self) -> Json:
        nics: list[Json] = self.found["ethernet"]
        if not nics:
            raise Refused("this machine has no Ethernet port", 'see "lspci"')
        rows = [
            (
                *map(nic.get, ("port", "name", "mac", "driver")),
                "in use" if nic["addresses"] else "slow" * bool(nic["why_slow"]),
            )
            for nic in nics
        ]
        self._show("ethernet", ("PORT", "NAME", "MAC", "DRIVER", ""), rows)
        free = [nic for nic in nics if not nic["addresses"]]
        best = [nic["port"] for nic in [nic for nic in free if not nic["why_slow"]] or free]
        nic = self.ask("ethernet", "Ethernet port", partial(pick_nic, nics), self._default(best))
        if nic["why_slow"]:
            frame.tell("warning", f"{nic['port']} will be slow, because {nic['why_slow']}")
        if nic["addresses"]:
            frame.tell("warning", f"Linux will lose {nic['name']}, and with it {listed(nic['addresses'])}")
        return nic

    def _default(self, choices: list[str]) -> str | None:
        """Returns the first choice. A script cannot correct a guess, so it gets no default if there are several."""
        return choices[0] if choices and (self.asks or len(choices) == 1) else None

    def _infiniband_port(self) -> Json:
        ports: list[Json] = self.found["infiniband"]
        if not ports:
            raise Refused("this machine has no InfiniBand port", 'see "ibstat": the ports may be set to Ethernet')
        rows = [(port["port"], port["guid"], port["state"], f"{port['rate_gbps']:g} Gb/s") for port in ports]
        self._show("infiniband", ("PORT", "GUID", "STATE", ">RATE"), rows)
        active = [port for port in ports if port["state"] == "active"] or ports
        parse = partial(_pick, ports, values.parse_infiniband_port, ("port", "guid"))
        return self.ask("infiniband", "InfiniBand port", parse, self._default([port["port"] for port in active]))

    def _partition(self, port: Json, fabric_mtu: int) -> Json:
        known = {each["pkey"]: each for each in port["partitions"]}
        if known:
            rows = [
                (key, "full" if each["full_member"] else "limited", each["datagram_mtu"]) for key, each in known.items()
            ]
            self._show("pkey", ("P_KEY", "MEMBER", ">DATAGRAM MTU"), rows)
        usable = [key for key, each in known.items() if each["full_member"] and not each["obstacle"]]
        default = self._default(usable) if usable else next(iter(known), "0xffff")
        pkey = f"{self.ask('pkey', 'Partition', values.parse_pkey, default):#06x}"
        if fabric_mtu and not port["has_subnet_manager"]:
            return {"pkey": pkey, "datagram_mtu": fabric_mtu - 4}
        absent = f"{port['port']} is not in it" if known else f"{port['port']} is not active: {port['state']}"
        partition: Json = known.get(pkey, {"pkey": pkey, "datagram_mtu": None, "obstacle": absent})
        if partition["obstacle"]:
            frame.tell("warning", f"partition {pkey} will be waited for: {partition['obstacle']}")
        elif not partition["full_member"]:
            frame.tell("warning", f"we are a limited member of {pkey}; add {port['guid']}=full in partitions.conf")
        return partition

    def _infiniband_addresses(self, near: list[IPInterface]) -> list[IPInterface]:
        """Returns the gateway's addresses on InfiniBand, or an empty list if it is to be a bridge."""

        def parse(text: str) -> list[IPInterface]:
            far = parse_addresses(text)
            if shared := [each.network for each in far if any(each.network == other.network for other in near)]:
                raise Refused(f"the Ethernet is in {shared[0]} too", "use another subnet, or a bridge: --bridge")
            return far

        if self.given["bridge"]:
            if self.given["infiniband_address"]:
                raise Refused("a bridge has one set of addresses", "give them all as --ethernet-address")
            return []
        if self.asks and not self.given["infiniband_address"]:
            self.say("", "If both sides share a subnet, the gateway can bridge them. Otherwise it routes.")
            if click.confirm(f"Are the InfiniBand hosts in {near[0].network} too?", err=True):
                return []
        return self.ask("infiniband_address", "Our addresses on InfiniBand", parse)

    def _mss(self, ethernet_mtu: int, datagram_mtu: int | None) -> Mss:
        if self.given["mss"]:
            return values.parse_mss(self.given["mss"])
        if not (self.asks and datagram_mtu and ethernet_mtu > datagram_mtu):
            return Mss.CLAMP
        self.say(
            "",
            f"Hosts without connected mode (ConnectX-4 and later, by default) take only {datagram_mtu} bytes. With "
            f'"mss: translate" their Ethernet partners still use {ethernet_mtu}, and the gateway cuts and merges, '
            "which costs it CPU time.",
        )
        return Mss.TRANSLATE if click.confirm("Translate?", err=True) else Mss.CLAMP


class SetupPart:
    """A feature's part in `setup`. It keeps the answers to its own questions, and overrides what it needs."""

    OPTIONS: tuple[click.Option, ...] = ()

    def ask_about_fabric(self, interview: Interview, port: Json) -> int | None:
        """Called once the InfiniBand port is chosen. Returns the fabric's MTU if the feature is going to set it."""
        return None

    def ask(self, interview: Interview, nic: Json) -> None:
        """Called after the gateway's own questions. `nic` is the port of the Ethernet link."""

    def section(self, answers: Answers) -> list[str]:
        """Returns the lines that the feature adds to the config."""
        return []

    def suggestion(self, answers: Answers) -> list[str]:
        """Returns comments for the end of the config, which show how to turn the feature on."""
        return []
