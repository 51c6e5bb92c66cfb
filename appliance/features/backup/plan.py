"""Works out what a restore would write, and checks all that can be checked without the hardware. It changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from appliance.config.gateways import host_name
from appliance.config.history import History
from appliance.config.model import Config
from appliance.config.reader import read_stored_config
from appliance.config.syntax.document import decode
from appliance.core.errors import Refused, abridged
from appliance.features.backup.archive import CONFIG, Backup
from appliance.features.backup.places import HISTORY, HOST_NAME_FILE, MACHINE, SITE, Place, Places
from appliance.features.backup.replacing import Write
from appliance.features.backup.rewriting import ConfigText, PortUse
from appliance.system import image, password

SOURCE = "the backup's config"


@dataclass
class Plan:
    host: str
    text: str
    config: Config
    kept_ports: list[PortUse]  # those that the user has not replaced
    included: Mapping[str, str]  # the name in the backup of each file that the config includes, by its path in `text`
    writes: list[Write] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _place(places: Places, name: str) -> Place:
    place = places.of(name)
    if place is None:
        raise Refused(f'the backup holds "{name}", which has no place on this gateway', "see if a link lies in its way")
    if place.path.is_dir() or any(each.is_file() for each in place.path.parents):
        raise Refused(f"{place.path} cannot be written, because a folder or a file is in its way", "move that")
    return place


def _write(place: Place, data: bytes) -> Write:
    return Write(str(place.path), data, place.mode, place.state)


def _new_paths(backup: Backup, places: Places) -> dict[str, str]:
    """Returns where the config will find each included file. That is the old path, if it leads to the same place."""
    found = {}
    for path, name in backup.included.items():
        if not name.startswith(SITE):
            raise Refused(f'the backup would include "{name}"', 'use a file that "applianctl backup FILE" wrote')
        is_same = Path(str(path)).resolve() == _place(places, name).path
        found[path] = path if is_same else str(places.config_file.parent / name.removeprefix(SITE))
    return found


def make_plan(backup: Backup, config_file: Path, ports: Sequence[str]) -> Plan:
    places, host = Places(config_file), backup.host if image.is_image() else host_name()
    text = decode(backup.files[CONFIG], SOURCE)
    read_stored_config(text, SOURCE, host)
    rewritten, paths = ConfigText(text, host), _new_paths(backup, places)
    warnings = rewritten.replace_ports(ports)
    moved = {old: new for old, new in paths.items() if old != new}
    rewritten.replace_paths(moved)
    warnings += (f"{old} is restored as {new}" for old, new in moved.items())
    text, kept = rewritten.result(), [each for each in rewritten.ports() if not rewritten.is_replaced(each)]
    included = {paths[path]: name for path, name in backup.included.items()}
    plan = Plan(host, text, read_stored_config(text, SOURCE, host), kept, included, warnings=warnings)
    if lacking := set(plan.config.included_files) - included.keys():
        raise Refused(f"the backup lacks {abridged(sorted(lacking))}", 'use a file that "applianctl backup FILE" wrote')

    files = {name: data for name, data in backup.files.items() if name != CONFIG and not name.startswith(HISTORY)}
    if not image.is_image():
        if any(name.startswith(MACHINE) for name in files):
            warnings.append("the image's host name, password and ssh keys are left out, since this machine has its own")
        files = {name: data for name, data in files.items() if not name.startswith(MACHINE)}
    else:
        files[HOST_NAME_FILE] = f"{host}\n".encode()
        own = (path for name, path in places.present().items() if name.startswith(MACHINE) and name not in files)
        warnings += (f"the backup has no {path}, so this machine's own stays valid" for path in own)
    if hashed := files.get(MACHINE + password.FILE):
        password.parse_hash(hashed.decode(errors="replace"))
    plan.writes += (_write(_place(places, name), data) for name, data in files.items())
    revisions = [data for name, data in backup.files.items() if name.startswith(HISTORY)]
    plan.writes += (Write(str(path), data) for path, data in History(config_file).merged_with(revisions).items())
    if clashes := {x.path for x in plan.writes} & {str(above) for x in plan.writes for above in Path(x.path).parents}:
        raise Refused(f"the backup has {min(clashes)} both as a file and as a folder")
    return plan
