"""The process: its arguments, its lock, its signals, and its word to systemd."""

import argparse
import asyncio
import faulthandler
import fcntl
import gc
import os
import signal
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from systemd.daemon import notify

from appliance import VERSION, locations
from appliance.daemon.banner import keep_banner
from appliance.daemon.control import Control
from appliance.daemon.host import Host
from appliance.daemon.logs import log, start_logging
from appliance.daemon.release import release
from appliance.daemon.revisions import undo_when_due
from appliance.daemon.service import Service
from appliance.daemon.translations import end_marked_flows
from appliance.errors import Refused
from appliance.system import image

# Large tables are many small objects without cycles, which the collector would otherwise search again and again.
_ALLOCATIONS_PER_COLLECTION = 50_000


def main() -> int:
    parser = argparse.ArgumentParser(prog="applianced", description="The control plane of the IPoIB gateway.")
    parser.add_argument("--config", type=Path, default=locations.CONFIG_FILE, help="default: %(default)s")
    parser.add_argument(
        "--run-directory", type=Path, default=locations.RUN_DIRECTORY, help="holds the sockets; default: %(default)s"
    )
    parser.add_argument("--release", action="store_true", help="remove the twins, hand the NICs back, and exit")
    parser.add_argument("--version", action="version", version=VERSION)
    arguments = parser.parse_args()
    start_logging()
    faulthandler.enable()  # When the watchdog aborts us, the journal then shows where each thread was.
    try:
        arguments.run_directory.mkdir(mode=0o750, parents=True, exist_ok=True)
        lock = os.open(arguments.run_directory / "applianced.lock", os.O_CREAT | os.O_RDWR | os.O_CLOEXEC, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        log.error("applianced is already running")
        return 1
    except OSError as error:
        log.error("cannot use the run directory; applianced must run as root", reason=error)
        return 1
    if arguments.release:
        return _release(arguments.run_directory)
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    asyncio.run(_serve_until_signalled(arguments.config, arguments.run_directory))
    return 0


def _release(run_directory: Path) -> int:
    try:
        with closing(Host(run_directory)) as host:
            asyncio.run(release(host))
    except Refused as refusal:
        log.error("cannot release the network", reason=refusal.message)
        return 1
    (run_directory / locations.RUNNING_CONFIG).unlink(missing_ok=True)
    return 0


async def _serve_until_signalled(config_file: Path, run_directory: Path) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_log_error)
    work = asyncio.gather(serve(Host(run_directory), config_file, run_directory), _feed_watchdog())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, work.cancel)
    with suppress(asyncio.CancelledError):
        await work


async def serve(host: Host, config_file: Path, run_directory: Path) -> None:
    """Stopping changes nothing in Linux or the dataplane, which forwards on between the peers that it knows."""
    service = Service(host, config_file, run_directory)
    service.load()
    server = await Control(service).listen(run_directory / locations.CONTROL_SOCKET)
    notify("READY=1")
    log.info("started", version=VERSION)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(undo_when_due(service))
            tasks.create_task(service.keep_other_services())
            tasks.create_task(service.keep_subnet_managers())
            tasks.create_task(service.keep_pair())
            tasks.create_task(host.ruleset.watch())
            tasks.create_task(end_marked_flows(host.kernel))
            if image.is_image():
                tasks.create_task(keep_banner(service))
            await service.run()
    finally:
        notify("STOPPING=1")
        server.close()
        server.close_clients()
        host.close()


async def _feed_watchdog() -> None:
    """From the main loop, so that a hang shows."""
    while interval := int(os.environ.get("WATCHDOG_USEC", "0")) / 4e6:
        notify("WATCHDOG=1")
        await asyncio.sleep(interval)


def _log_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    log.error(context["message"], exc_info=context.get("exception"))
