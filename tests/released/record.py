"""Records what the product in this tree stores, what it reads, and which names it has. See README.md.

Run it as `python3 -m tests.released.record FOLDER`.
"""

import json
import shutil
import sys
import time
from pathlib import Path

from tests.released import disks, journal, making, names
from tests.released.machine import booted_slot, machine
from tests.released.tour import take_tour
from tests.released.values import values_in


def _write_json(file, value):
    file.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def _write_lines(file, lines):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))


def record_disk(folder, make):
    """Saves the disk that `make` leaves as a sample, with what the commands show of it.

    The commands run on the saved copy after a new boot, because that is how a later release will read it.
    """
    shutil.rmtree(folder, ignore_errors=True)
    with machine(), journal.journald():
        make()
        for name in disks.PARTITIONS:
            shutil.copytree(f"/{name}", folder / name, ignore=shutil.ignore_patterns("tmp", "log", "machine-id"))
        read = {"slot": booted_slot(), "time": int(time.time()) + 1, "shown": {}}
        if entries := journal.entries():
            _write_json(folder / "journal.json", entries)
    _write_json(folder / "read.json", read)
    with disks.machine_with(folder) as disk:
        if make in making.IMAGES:
            read["shown"] = disks.show_slots()
        else:
            with disks.started(disk):
                read["shown"] = disks.show_gateway()
    if entries:
        with disks.machine_with(folder) as disk:
            _write_json(folder / "events.json", disks.show_events(disk))
    _write_json(folder / "read.json", read)


def record_names(release):
    seen = take_tour(release)
    for method, parameters in names.described_calls(seen).items():
        wanted = {f"{method}()", *(f"{method}({name}: {kind})" for name, kind in parameters.items())}
        assert wanted <= set(names.calls(seen)), f"tour.py must call {method}, with all its parameters"
    found = {kind: set(find()) for kind, find in names.FROM_HELP.items()}
    found |= {kind: set(find(seen)) for kind, find in names.FROM_TOUR.items()}
    for kind, lines in found.items():
        # A name that is listed with its type need not be listed without it too.
        implied = {line.rpartition(": ")[0] for line in lines}
        _write_lines(release / f"names/{kind}.txt", sorted(lines - implied))


def main(release):
    for file in release.glob("configs/*.yaml"):
        _write_lines(file.with_suffix(".values"), values_in(file))
    for make in *making.GATEWAYS, *making.IMAGES:
        record_disk(release / "disks" / make.__name__.replace("_", "-"), make)
    record_names(release)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
