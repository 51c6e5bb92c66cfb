"""Keeps the witnesses and the verdicts in the run directory, so that a restart of applianced hides no dead link."""

import json
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from appliance.config.model import Config, EthernetConfig, LinkConfig
from appliance.core.errors import Refused
from appliance.core.files import StagedFile
from appliance.features.liveness.evidence import Evidence, Verdict, Witness
from appliance.features.liveness.watched import Place


def _network_of(config: Config, link: LinkConfig) -> str:
    twinned = next((each for each in config.bridges if each.name == link.bridge), link)
    segment = link.vlan if isinstance(link, EthernetConfig) else link.pkey
    return f"{segment} {twinned.name} {sorted({str(each.network) for each in twinned.addresses})}"


class Memory:
    def __init__(self, file: Path) -> None:
        self.evidence: dict[Place, Evidence] = {}
        self._networks: dict[str, str] = {}  # by link, the settings under which its evidence was gathered
        self._file = file
        self._saved = ""
        with suppress(OSError, ValueError):
            self._networks, ports = json.loads(file.read_text())
            for link, guid, verdict, witnesses in ports:
                known = self.evidence[link, guid] = Evidence()
                known.verdict = Verdict(verdict)
                known.witnesses = {name: Witness(ip_address(address), flag) for name, address, flag in witnesses}

    def follow(self, config: Config) -> None:
        """Forgets the links that are gone, and those that now lead to another network."""
        networks = {link.name: _network_of(config, link) for link in config.links}
        for place in [place for place in self.evidence if networks.get(place[0], "") != self._networks.get(place[0])]:
            del self.evidence[place]
        self._networks = networks

    def save(self) -> None:
        ports = [
            (*place, known.verdict, sorted((name, str(x.address), x.is_partner) for name, x in known.witnesses.items()))
            for place, known in self.evidence.items()
        ]
        text = json.dumps([self._networks, ports])
        if text != self._saved:
            with suppress(Refused):  # The next turn tries again.
                StagedFile(self._file, text).commit()
                self._saved = text
