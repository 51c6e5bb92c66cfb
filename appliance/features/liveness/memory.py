"""Keeps the witnesses and the verdicts in the run directory, so that a restart of applianced hides no dead link."""

import json
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from appliance.core.errors import Refused
from appliance.core.files import StagedFile
from appliance.features.liveness.evidence import Evidence, Verdict, Witness
from appliance.features.liveness.ports import Place


class Memory:
    def __init__(self, file: Path) -> None:
        self.evidence: dict[Place, Evidence] = {}
        self._file = file
        self._saved = ""
        with suppress(OSError, ValueError):
            for link, guid, verdict, witnesses in json.loads(file.read_text()):
                known = self.evidence[link, guid] = Evidence()
                known.verdict = Verdict(verdict)
                known.witnesses = {name: Witness(ip_address(address), flag) for name, address, flag in witnesses}

    def save(self) -> None:
        text = json.dumps(
            [
                (
                    *place,
                    known.verdict,
                    sorted((name, str(x.address), x.is_partner) for name, x in known.witnesses.items()),
                )
                for place, known in self.evidence.items()
            ]
        )
        if text != self._saved:
            with suppress(Refused):  # The next turn tries again.
                StagedFile(self._file, text).commit()
                self._saved = text
