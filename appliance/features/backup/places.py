"""Says where on a gateway each file of a backup lies. A restore writes nowhere else.

| In a backup | On the gateway |
|---|---|
| `config.yaml`, `history/` | The config that runs, and its revisions |
| `site/` | The other files in the config's folder |
| `machine/` | The image's host name, password and ssh keys |
| `state/FEATURE/` | What a feature's service has stored, such as leases |
"""

import re
from dataclasses import dataclass
from pathlib import Path

from appliance import features
from appliance.core.backups import ServiceState
from appliance.system import image
from appliance.system.seeds import HOST_NAME, OBSERVER_KEYS, PASSWORD, ROOT_KEYS

SITE, HISTORY, MACHINE = "site/", "history/", "machine/"
INCLUDED = f"{SITE}included"  # A file that the config includes from elsewhere comes back into this folder.
HOST_NAME_FILE = f"{MACHINE}{HOST_NAME.destination}"
_MACHINE_MODES = {each.destination: each.mode for each in (HOST_NAME, PASSWORD, ROOT_KEYS, OBSERVER_KEYS)}
_MACHINE_MODES |= {"ssh/host_ed25519_key": 0o600, "ssh/host_ed25519_key.pub": 0o644}
# These describe a passing state of this very machine, or have a place of their own in a backup.
_NOT_OF_THE_SITE = re.compile(r"(.*/)?\.[^/]*(/.*)?|history(/.*)?|fallback\.(yaml|json)|drained")


@dataclass(frozen=True, slots=True)
class Place:
    path: Path
    mode: int = 0o600
    state: str | None = None


def service_states() -> dict[str, ServiceState]:
    return {each.name: each for each in features.collect("state", "STATE")}


class Places:
    def __init__(self, config_file: Path) -> None:
        self.config_file = config_file
        self.folder = config_file.parent.resolve()
        self._states = {f"state/{name}/": each for name, each in service_states().items()}

    def of(self, name: str) -> Place | None:
        """Returns None for a name that has no place on this gateway. The config and its history have none either."""
        if name.startswith(SITE):
            path = (self.folder / name.removeprefix(SITE)).resolve()
            return Place(path) if self._is_of_the_site(path) else None
        if name.startswith(MACHINE) and image.is_image() and (mode := _MACHINE_MODES.get(name.removeprefix(MACHINE))):
            return Place(image.DATA / name.removeprefix(MACHINE), mode)
        for prefix, state in self._states.items():
            if name.startswith(prefix) and re.fullmatch(state.pattern, name.removeprefix(prefix)):
                path = state.directory.resolve() / name.removeprefix(prefix)
                return Place(path, 0o644, state.name) if path == path.resolve() else None
        return None

    def _is_of_the_site(self, resolved: Path) -> bool:
        """A symbolic link may lead out of the folder, or to one of the gateway's own files in it."""
        return (
            resolved.is_relative_to(self.folder)
            and resolved != self.config_file.resolve()
            and not _NOT_OF_THE_SITE.fullmatch(str(resolved.relative_to(self.folder)))
        )

    def present(self) -> dict[str, Path]:
        """Returns the files that this gateway has, by their names in a backup."""
        folders = {SITE: self.folder} | {prefix: state.directory for prefix, state in self._states.items()}
        names = [f"{prefix}{path.relative_to(top)}" for prefix, top in folders.items() for path in top.rglob("*")]
        names += (MACHINE + each for each in _MACHINE_MODES)
        return {name: place.path for name in sorted(names) if (place := self.of(name)) and place.path.is_file()}
