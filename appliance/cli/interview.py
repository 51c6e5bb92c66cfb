"""Asks the questions of `setup`. An option answers its question, and without a terminal the default does."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import click

from appliance.cli import frame, layout
from appliance.cli.starter import Answers, ManagementAnswers
from appliance.config import values
from appliance.config.scalars import Mss
from appliance.config.values import parse_fabric_mtu
from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import Refused, listed
from appliance.core.limits import MAX_ETHERNET_MTU
from appliance.core.varlink import Json

T = TypeVar("T")


def _parse_ethernet_mtu(text: str) -> int:
    if (mtu := values.parse_mtu(text) or 1500) > MAX_ETHERNET_MTU:
        raise Refused(f"MTU {mtu} is too large for Ethernet", f"use {MAX_ETHERNET_MTU} or less")
    return mtu


def _parse_addresses(text: str) -> list[IPInterface]:
    return [values.parse_link_ip(word) for word in text.replace(",", " ").split() or [text]]


def _parse_addresses_or_dhcp(text: str) -> list[IPInterface]:
    return [] if text.lower() == "dhcp" else _parse_addresses(text)


def _parse_router(own: list[IPInterface], text: str) -> IPAddress | None:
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


def _pick_nic(nics: list[Json], text: str) -> Json:
    return _pick(nics, values.parse_ethernet_port, ("port", "name", "mac"), text)


class Interview:
    def __init__(self, found: Json, given: dict[str, Any], asks: bool) -> None:
        self._found = found
        self._given = {name: " ".join(value) if isinstance(value, tuple) else value for name, value in given.items()}
        self._asks = asks

    def hold(self) -> Answers:
        nic = self._ethernet_port()
        mtu = self._ask("ethernet_mtu", "MTU of that Ethernet", _parse_ethernet_mtu, "9000")
        near = self._ask("ethernet_address", "Our addresses there, like 192.0.2.1/24", _parse_addresses)
        port = self._infiniband_port()
        fabric_mtu = self._subnet_manager(port)
        partition = self._partition(port, fabric_mtu)
        far = self._infiniband_addresses(near)
        self._say("")
        return Answers(
            ethernet_port=nic["port"],
            ethernet_remark=", ".join(filter(None, (nic["name"], nic["mac"]))),
            ethernet_mtu=mtu,
            ethernet_addresses=near,
            guid=port["guid"],
            infiniband_remark=port["port"],
            pkey=partition["pkey"],
            datagram_mtu=partition["datagram_mtu"],
            infiniband_addresses=far,
            router=self._ask("router", "Default router", partial(_parse_router, near + far), "none"),
            mss=self._mss(mtu, partition["datagram_mtu"]),
            management=self._management(nic),
            fabric_mtu=fabric_mtu,
        )

    def _say(self, *paragraphs: str) -> None:
        if self._asks:
            frame.echo((line for each in paragraphs for line in layout.fold(each, layout.width())), err=True)

    def _show(self, option: str, headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> None:
        if self._asks and not self._given[option]:
            frame.echo(["", *layout.table(headings, rows)], err=True)

    def _ask(self, option: str, question: str, parse: Callable[[str], T], default: str | None = None) -> T:
        if self._given[option] or not self._asks:
            if not (answer := self._given[option] or default):
                raise Refused(f"setup needs --{option.replace('_', '-')}", "give it, or run setup on a terminal")
            return parse(answer)
        while True:
            try:
                return parse(click.prompt(question, default, err=True).strip())
            except Refused as refusal:
                frame.report(refusal)

    def _ethernet_port(self) -> Json:
        nics: list[Json] = self._found["ethernet"]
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
        nic = self._ask("ethernet", "Ethernet port", partial(_pick_nic, nics), self._default(best))
        if nic["why_slow"]:
            frame.tell("warning", f"{nic['port']} will be slow, because {nic['why_slow']}")
        if nic["addresses"]:
            frame.tell("warning", f"Linux will lose {nic['name']}, and with it {listed(nic['addresses'])}")
        return nic

    def _default(self, choices: list[str]) -> str | None:
        """Returns the first choice. A script cannot correct a guess, so it gets no default if there are several."""
        return choices[0] if choices and (self._asks or len(choices) == 1) else None

    def _infiniband_port(self) -> Json:
        ports: list[Json] = self._found["infiniband"]
        if not ports:
            raise Refused("this machine has no InfiniBand port", 'see "ibstat": the ports may be set to Ethernet')
        rows = [(port["port"], port["guid"], port["state"], f"{port['rate_gbps']:g} Gb/s") for port in ports]
        self._show("infiniband", ("PORT", "GUID", "STATE", ">RATE"), rows)
        active = [port for port in ports if port["state"] == "active"] or ports
        parse = partial(_pick, ports, values.parse_infiniband_port, ("port", "guid"))
        return self._ask("infiniband", "InfiniBand port", parse, self._default([port["port"] for port in active]))

    def _subnet_manager(self, port: Json) -> int | None:
        """Returns the fabric's MTU, if the gateway is to run a subnet manager."""
        if self._given["subnet_manager"]:
            return parse_fabric_mtu(self._given["subnet_manager"])
        if not (self._asks and port["has_subnet_manager"] is False):
            return None
        self._say("", f"No subnet manager answers on {port['port']}, and a fabric needs one.")
        if not click.confirm("Run one here, for as long as there is no other?", default=True, err=True):
            return None
        return self._ask("subnet_manager", "The fabric's MTU, 2048 or 4096", parse_fabric_mtu, "2048")

    def _partition(self, port: Json, fabric_mtu: int | None) -> Json:
        known = {each["pkey"]: each for each in port["partitions"]}
        if known:
            rows = [
                (key, "full" if each["full_member"] else "limited", each["datagram_mtu"]) for key, each in known.items()
            ]
            self._show("pkey", ("P_KEY", "MEMBER", ">DATAGRAM MTU"), rows)
        usable = [key for key, each in known.items() if each["full_member"] and not each["obstacle"]]
        default = self._default(usable) if usable else next(iter(known), "0xffff")
        pkey = f"{self._ask('pkey', 'Partition', values.parse_pkey, default):#06x}"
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
            far = _parse_addresses(text)
            if shared := [each.network for each in far if any(each.network == other.network for other in near)]:
                raise Refused(f"the Ethernet is in {shared[0]} too", "use another subnet, or a bridge: --bridge")
            return far

        if self._given["bridge"]:
            if self._given["infiniband_address"]:
                raise Refused("a bridge has one set of addresses", "give them all as --ethernet-address")
            return []
        if self._asks and not self._given["infiniband_address"]:
            self._say("", "If both sides share a subnet, the gateway can bridge them. Otherwise it routes.")
            if click.confirm(f"Are the InfiniBand hosts in {near[0].network} too?", err=True):
                return []
        return self._ask("infiniband_address", "Our addresses on InfiniBand", parse)

    def _management(self, forwarding: Json) -> ManagementAnswers | None:
        def parse(text: str) -> ManagementAnswers | None:
            if text.lower() == "none":
                return None
            if text.lower() == "in-band":
                return ManagementAnswers()
            if (nic := _pick_nic(self._found["ethernet"], text)) is forwarding:
                raise Refused(f"{text} is the Ethernet link's port", "name another, or in-band")
            return ManagementAnswers(values.parse_ethernet_port(nic["port"]))

        if not (self._given["management"] or self._found["manages_network"]):
            return None
        # The default is a port that has addresses, because the user may be logged in through it.
        others = [nic["port"] for nic in self._found["ethernet"] if nic is not forwarding and nic["addresses"]]
        self._say("", "ssh can come by a port of its own, or in-band over the Ethernet link.")
        chosen = self._ask("management", "Management port, in-band or none", parse, [*others, "none"][0])
        if chosen is None or chosen.port is None:
            return chosen
        own = self._ask("management_address", "Our addresses there", _parse_addresses_or_dhcp, "dhcp")
        router = self._ask("management_router", "Its router", partial(_parse_router, own), "none") if own else None
        return ManagementAnswers(chosen.port, tuple(own), (router,) if router else ())

    def _mss(self, ethernet_mtu: int, datagram_mtu: int | None) -> Mss:
        if self._given["mss"]:
            return values.parse_mss(self._given["mss"])
        if not (self._asks and datagram_mtu and ethernet_mtu > datagram_mtu):
            return Mss.CLAMP
        self._say(
            "",
            f"Hosts without connected mode (ConnectX-4 and later, by default) take only {datagram_mtu} bytes. With "
            f'"mss: translate" their Ethernet partners still use {ethernet_mtu}, and the gateway cuts and merges, '
            "which costs it CPU time.",
        )
        return Mss.TRANSLATE if click.confirm("Translate?", err=True) else Mss.CLAMP
