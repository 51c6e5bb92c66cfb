"""Saves what our subnet manager needs to know after a reboot, before it has heard from the fabric or the partner."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from appliance.core import files
from appliance.core.addresses import checked_guid, format_guid
from appliance.core.errors import Refused
from appliance.core.files import StagedFile
from appliance.core.logs import log

FILE = "fabric.json"  # The file lies in the same directory as the config.


@dataclass(frozen=True, slots=True)
class FabricMemory:
    has_kept_tenants_apart: bool = False
    partner_ports: Mapping[int, frozenset[int]] = field(default_factory=dict)  # by redundancy group

    @classmethod
    def load(cls, file: Path) -> "FabricMemory":
        try:
            saved = json.loads(file.read_text())
            ports = {
                int(group): frozenset(checked_guid(int(each, 16)) for each in guids)
                for group, guids in saved["partner_ports"].items()
            }
            return cls(saved["has_kept_tenants_apart"] is True, ports)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return cls()

    def save(self, file: Path) -> None:
        """Writes the file, or removes it if there is nothing to remember. This call blocks."""
        ports = {group: [*map(format_guid, sorted(guids))] for group, guids in self.partner_ports.items()}
        text = json.dumps({"has_kept_tenants_apart": self.has_kept_tenants_apart, "partner_ports": ports})
        try:
            if self == FabricMemory():
                files.remove(file)
            else:
                StagedFile(file, f"{text}\n").commit()
        except Refused as refusal:
            log.warning("cannot save what our subnet manager has learnt", reason=refusal.message)
