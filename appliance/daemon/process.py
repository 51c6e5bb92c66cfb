"""Starts applianced. This handles its arguments, its lock file, its signals and its notifications to systemd."""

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

from appliance import VERSION
from appliance.api.revisions import undo_when_due
from appliance.core import locations
from appliance.core.errors import Refused
from appliance.core.logs import log, start_logging
from appliance.daemon.banner import keep_banner
from appliance.daemon.release import release
from appliance.daemon.service import Service
from appliance.runtime.runtime import Runtime
from appliance.system import image

# Large tables are many small objects without cycles. By default, the garbage collector would search them far too often.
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
    faulthandler.enable()  # If the watchdog aborts us, the journal shows where each thread was.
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
        return _release(arguments.config, arguments.run_directory)
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    asyncio.run(_serve_until_signalled(arguments.config, arguments.run_directory))
    return 0


def _release(config_file: Path, run_directory: Path) -> int:
    try:
        with closing(Runtime(run_directory)) as runtime:
            asyncio.run(release(runtime, Service(runtime, config_file).features))
    except Refused as refusal:
        log.error("cannot release the network", reason=refusal.message)
        return 1
    (run_directory / locations.RUNNING_CONFIG).unlink(missing_ok=True)
    return 0


async def _serve_until_signalled(config_file: Path, run_directory: Path) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_log_error)
    work = asyncio.gather(serve(Runtime(run_directory), config_file), _feed_watchdog())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, work.cancel)
    with suppress(asyncio.CancelledError):
        await work


async def serve(runtime: Runtime, config_file: Path) -> None:
    """Runs applianced until it is cancelled.

    Stopping changes nothing in Linux or the dataplane, which goes on forwarding between the peers that it knows.
    """
    service = Service(runtime, config_file)
    service.running.load()
    server = await service.control.listen(runtime.run_directory / locations.CONTROL_SOCKET)
    notify("READY=1")
    log.info("started", version=VERSION)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(undo_when_due(service.transactions))
            for feature in service.features:
                tasks.create_task(feature.run())
            if image.is_image():
                tasks.create_task(
                    keep_banner(runtime.run_directory / locations.BANNER, service.sessions, service.health)
                )
            await service.supervisor.run()
    finally:
        notify("STOPPING=1")
        server.close()
        server.close_clients()
        runtime.close()


async def _feed_watchdog() -> None:
    """Feeds systemd's watchdog from the event loop, so that systemd notices if the loop hangs."""
    while interval := int(os.environ.get("WATCHDOG_USEC", "0")) / 4e6:
        notify("WATCHDOG=1")
        await asyncio.sleep(interval)


def _log_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    log.error(context["message"], exc_info=context.get("exception"))
