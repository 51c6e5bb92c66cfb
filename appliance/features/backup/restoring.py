"""Carries out a restore in applianced, as one change of the config that has other files going with it."""

import asyncio
import json
import os
import tempfile
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from appliance.api import revisions
from appliance.api.transaction import CommitOptions, Transactions
from appliance.config.checks import advice
from appliance.config.history import Entry
from appliance.config.model import Config
from appliance.config.reader import read_stored_config
from appliance.config.store import IncludedFiles, set_aside
from appliance.core import files
from appliance.core.diff import unified_diff
from appliance.core.errors import Refused, Waiting, listed
from appliance.core.logs import log
from appliance.core.programs import run
from appliance.core.text import plain
from appliance.core.varlink import Json
from appliance.fabric import discovery
from appliance.features.backup import archive, replacing
from appliance.features.backup.archive import Backup
from appliance.features.backup.places import SITE
from appliance.features.backup.plan import SOURCE, Plan, make_plan
from appliance.features.backup.replacing import ORDER_FILE, UNDO_FILE, UNIT, Write
from appliance.features.backup.rewriting import ConfigText
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected


class _OtherFiles:
    """The files of a restore besides the config. A systemd unit (see unit.py) writes them. Every method blocks."""

    def __init__(self, folder: Path, run_directory: Path) -> None:
        self._folder = folder
        self._order_file = run_directory / ORDER_FILE

    def _order(self, task: object) -> None:
        files.StagedFile(self._order_file, json.dumps({"daemon": os.getpid(), "task": task})).commit()
        try:
            run("systemctl", "start", UNIT, timeout=None)
        except Refused:
            raise Refused("cannot write the restore's files", f'"journalctl -u {UNIT}" says why') from None
        finally:
            self._order_file.unlink(missing_ok=True)

    def write(self, writes: Sequence[Write]) -> None:
        self._order(replacing.to_json(writes))
        if not (self._folder / UNDO_FILE).exists():
            raise Refused(
                "a restore needs applianced to run under systemd", 'start it with "systemctl start applianced"'
            )

    def keep(self) -> None:
        replacing.make_final(self._folder)
        with suppress(Refused):  # The unit tidies up whenever it runs next.
            self._order("tidy")

    def undo(self) -> None:
        if (self._folder / UNDO_FILE).exists():
            self._order("undo")


def _check_ports(runtime: Runtime, plan: Plan) -> None:
    """Refuses the ports that this machine lacks, unless the user has named them. This call blocks."""
    nics, adapters = runtime.nics.present(), []
    with suppress(Waiting):
        adapters = discovery.read_ports()
    on_ethernet = [name for nic in nics for name in nic.names]
    on_fabric = [name for port in adapters for name in discovery.names_of(port)]
    owners: dict[str, list[str]] = {}
    for use in plan.kept_ports:
        if use.port not in (on_fabric if use.section == "infiniband" else on_ethernet):
            owners.setdefault(str(use.port), []).append(use.owner)
    if owners:
        lacking = listed(f"{port} (of {names[0]})" for port, names in sorted(owners.items()))
        own = [
            *(f"{nic.port} ({nic.netdev or 'Ethernet'})" for nic in nics),
            *(f"{x.name} (InfiniBand)" for x in adapters),
        ]
        hint = 'for each, add "--port OLD=NEW", or "--port OLD=OLD" to wait for it'
        raise Refused(f"this machine has no port {lacking}", f"{hint}; it has {listed(own or ['none'])}")


def _rehearse(backup: Backup, plan: Plan, config_folder: Path, folder: str) -> Config:
    """Puts the site's files into `folder`, and returns the config with their paths there. This call blocks."""
    old, new = (f'include "{each}/'.encode() for each in (config_folder, f"{folder}/{SITE}"))
    site = ((name, data) for name, data in backup.files.items() if name.startswith(SITE))
    for name, data in site:
        (copy := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        copy.touch(0o600)
        copy.write_bytes(data.replace(old, new))
    text = ConfigText(plan.text, plan.host)
    text.replace_paths({path: f"{folder}/{name}" for path, name in plan.included.items()})
    return read_stored_config(text.result(), SOURCE, plan.host)


async def _check_on_machine(transactions: Transactions, runtime: Runtime, backup: Backup, plan: Plan) -> None:
    """Checks the config as any change does, although its included files are not in their places yet."""
    _, reconciler = transactions.sessions.running()
    await asyncio.to_thread(_check_ports, runtime, plan)
    with tempfile.TemporaryDirectory(dir=runtime.run_directory) as folder:
        config = await asyncio.to_thread(_rehearse, backup, plan, transactions.running.file.parent, folder)
        await transactions.sizer.check(config)
        await transactions.features.check(config, IncludedFiles())
        await reconciler.check(config, True)


def _read(backup: str, file: str) -> Backup:
    try:
        return archive.unpack(b64decode(backup), file)
    except ValueError:
        raise Refused(f"{file} has not been sent as base64") from None


async def _change(
    transactions: Transactions, runtime: Runtime, options: CommitOptions, plan: Plan, entry: Entry
) -> Json:
    running = transactions.running
    others = _OtherFiles(running.file.parent, runtime.run_directory)
    if copy := await asyncio.to_thread(set_aside, running.file, (plan.text, running.text)):
        plan.warnings.append(f"edits to {running.file} that never ran are set aside as {copy.name}")
        plan.writes = [each for each in plan.writes if each.path != str(copy.resolve())]
    running.fallback.companion = others
    try:
        await asyncio.to_thread(others.write, plan.writes)
        outcome = await transactions.carry_out(options, plan.text, plan.config, entry, thorough=True)
    except Exception:
        await running.fallback.part_with(others.undo)
        with suppress(Disconnected):  # The old config has just been put back, but with the backup's included files.
            await transactions.sessions.running()[1].reconcile(running.config, thorough=True)
        raise
    if not options.seconds:
        await running.fallback.part_with(others.keep)
    log.info("backup restored", change=entry.action, user=options.user)
    return outcome


async def restore(
    transactions: Transactions,
    runtime: Runtime,
    options: CommitOptions,
    backup: str,
    file: str,
    ports: list[str] | None = None,
) -> Json:
    running, file = transactions.running, plain(file)
    found = await asyncio.to_thread(_read, backup, file)
    async with transactions.begin(options):
        gateway, _ = transactions.sessions.running()
        transactions.check_none_waits()
        old, had_links, restarted = running.config, revisions.has_links(gateway), False
        if not options.dry_run:
            await asyncio.to_thread(running.record, Entry("found running"))
        plan = await asyncio.to_thread(make_plan, found, running.file, ports or ())
        await _check_on_machine(transactions, runtime, found, plan)
        if options.dry_run:
            outcome = transactions.outcome(
                options, True, await asyncio.to_thread(unified_diff, running.text, plan.text, file)
            )
        else:
            entry = Entry(f"restore {file}", options.user, host=plan.host)
            outcome = await _change(transactions, runtime, options, plan, entry)
            restarted = await transactions.sizer.on_change(old, plan.config, gateway.dataplane, had_links)
    warnings = plan.warnings + await asyncio.to_thread(advice, plan.config)
    about = {"host": found.host, "time": found.time, "release": found.release, "files": len(found.files)}
    return await revisions.conclude(transactions, gateway, outcome, restarted, warnings) | {"backup": about}
