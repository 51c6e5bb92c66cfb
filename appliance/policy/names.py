"""Finds the interfaces that a host's name stands for, from node descriptions and DHCP leases.

Linux describes each adapter by the host's name and the device, as in "gpu001 mlx5_0" or "gpu001 HCA-1". So the host's
name stands for all its adapters, and a whole description for one. Hosts choose these texts themselves, so a name that
two of them claim is refused.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from appliance.config.scalars import Guid, Match, format_match
from appliance.core.errors import Refused, abridged


@dataclass(frozen=True, slots=True)
class Described:
    port: Guid
    adapter: int  # the node GUID, which the two ports of one adapter share
    text: str


def _folded(name: str) -> str:
    return " ".join(name.lower().split())


def _host_in(description: str) -> str | None:
    """A longer description is a vendor's text, whose first word is the model."""
    words = description.lower().split()
    return words[0] if 1 <= len(words) <= 2 and words[0].partition(".")[0] != "localhost" else None


class HostNames:
    def __init__(self, described: Iterable[Described], leases: Iterable[tuple[str, Match]]) -> None:
        self._described: dict[str, list[Described]] = {}
        self._leased: dict[str, list[Match]] = {}
        for each in described:
            host = _host_in(each.text)
            for name in dict.fromkeys([host.partition(".")[0], host] if host else []) | {_folded(each.text): None}:
                self._described.setdefault(name, []).append(each)
        for name, match in leases:
            self._leased.setdefault(_folded(name), []).append(match)

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys([*self._leased, *self._described]))

    def find(self, name: str) -> list[Match]:
        """Returns what the name stands for, or nothing. It raises Refused if that is more than one host."""
        described, leased = self._described.get(_folded(name), []), self._leased.get(_folded(name), [])
        ports = [each.port for each in described]
        leased_ports = {match for match in leased if isinstance(match, Guid)}
        if (
            len({_host_in(each.text) for each in described}) > 1
            or len({(_folded(x.text), x.adapter) for x in described}) > len({_folded(x.text) for x in described})
            or (ports and leased_ports and leased_ports.isdisjoint(ports))
        ):
            claims = [f'{each.port} "{each.text}"' for each in described]
            claims += [f"{format_match(match)} by its lease" for match in dict.fromkeys(leased) if match not in ports]
            raise Refused(f"several hosts are called {name}: {abridged(claims)}", "name yours by GUID or address")
        return list(dict.fromkeys([*ports, *leased]))
