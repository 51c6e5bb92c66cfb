"""Keeps keepalived running with our groups, and tells it which of them may take part in the election."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path

from appliance.config.model import Config
from appliance.core.files import read_attribute
from appliance.core.logs import log
from appliance.features.redundancy import keepalived
from appliance.features.redundancy.config.groups import RedundancyGroup
from appliance.linux import units

UNIT = "appliance-keepalived"


class Election:
    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory
        self._given: tuple[Config, Sequence[RedundancyGroup], Mapping[int, int]] | None = None

    @property
    def has_groups(self) -> bool:
        return bool(self._given and self._given[1])

    def takes_part(self, group: RedundancyGroup) -> bool:
        return read_attribute(keepalived.inhibit_file(self._directory, group)) == "0"

    def inhibit(self, group: RedundancyGroup, is_inhibited: bool) -> None:
        _write(keepalived.inhibit_file(self._directory, group), is_inhibited)

    def lower_priority(self, group: RedundancyGroup, is_lowered: bool) -> None:
        _write(keepalived.loss_file(self._directory, group), is_lowered)

    async def keep(self, config: Config, groups: Sequence[RedundancyGroup], places: Mapping[int, int]) -> None:
        if self._given and self._given[0] is config and self._given[1:] == (groups, places):
            return
        self._given = config, groups, dict(places)
        text = keepalived.config_file(config, groups, places, self._directory)
        await asyncio.to_thread(units.keep, self._directory / f"{UNIT}.conf", text, can_reload=True)
        wanted = {keepalived.inhibit_file(self._directory, group) for group in groups}
        for file in set(self._directory.glob("hold-*")) - wanted:
            file.write_text("1")  # keepalived would read a missing file as 0, and let the group take part.


def _write(file: Path, is_set: bool) -> None:
    if read_attribute(file) != (text := str(int(is_set))):
        try:
            (staged := file.with_suffix(".new")).write_text(text)
            staged.replace(file)
        except OSError as error:
            log.warning("cannot tell keepalived how to take part in the election", file=file.name, reason=error)
