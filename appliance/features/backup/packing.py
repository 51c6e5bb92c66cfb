"""Gathers a backup from the disk. It needs neither applianced nor the dataplane."""

import os
import re
import time
from pathlib import Path

from appliance import VERSION
from appliance.config.fallback import Fallback
from appliance.config.gateways import host_name
from appliance.config.history import History
from appliance.config.startup import choose_config, load_if_valid
from appliance.config.store import read_bytes
from appliance.core.errors import Refused
from appliance.features.backup import archive
from appliance.features.backup.archive import CONFIG, Backup
from appliance.features.backup.places import HISTORY, INCLUDED, SITE, Places

_NESTED = re.compile(rb'^[ \t]*include[ \t]+"(/[^"\n]*)"', re.MULTILINE)  # as in a file for nftables


def _name_for(path: Path, places: Places) -> str:
    name = SITE + os.path.relpath(path.resolve(), places.folder)
    if places.of(name) and archive.is_plain(name):
        return name
    return f"{INCLUDED}/{'-'.join(path.parts[1:]).lstrip('.')}"


def gather(config_file: Path, running_copy: Path) -> tuple[Backup, list[str]]:
    """Returns the backup, and warnings about what it lacks."""
    loaded, complaint = choose_config(config_file, load_if_valid(running_copy))
    if complaint and not (loaded.config.links or loaded.config.sections):
        raise Refused(f"there is nothing to back up: {complaint}")
    running = load_if_valid(running_copy) or loaded
    places = Places(config_file)
    present = places.present()
    warnings = [f"{x} is left out; give it a plainer name" for name, x in present.items() if not archive.is_plain(name)]
    files = {name: read_bytes(path) for name, path in present.items() if archive.is_plain(name)}
    files |= {CONFIG: running.text.encode()}
    files |= {HISTORY + name: data for name, data in History(config_file).stored().items()}
    if config_file.exists() and (complaint or loaded.text != running.text):
        files[f"{SITE}{config_file.name}.unapplied"] = read_bytes(config_file)
        warnings.append(f"{config_file} has edits that are not running; the backup restores the config that runs")
    if Fallback(config_file).exists():
        warnings.append("the last change has not been confirmed yet, but the backup has it")
    included = {path: _name_for(Path(path), places) for path in running.config.included_files}
    for path, name in included.items():
        files[name] = read_bytes(Path(path))
        for nested in (Path(each.decode(errors="replace")) for each in _NESTED.findall(files[name])):
            if not nested.resolve().is_relative_to(places.folder):
                warnings.append(f"{path} includes {nested}, which is left out; move it into {config_file.parent}")
    return Backup(host_name(), time.time(), VERSION, files, included), warnings
