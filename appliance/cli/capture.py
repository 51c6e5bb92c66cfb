"""The commands `trace` and `capture`. They talk to the dataplane directly, so they work while applianced is down."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from appliance.cli import frame, layout
from appliance.core.errors import Refused, counted
from appliance.core.locations import DATAPLANE_SOCKET
from appliance.core.varlink import Json

if TYPE_CHECKING:
    from appliance.capture.records import Record
    from appliance.capture.session import CaptureSession

_POLL_INTERVAL = 0.02
_TRACED_BYTES = 256
_LONGEST_FRAME = 65600

_timeout_option = click.option("-t", "--timeout", metavar="TIME", help="Stop after TIME, such as 10s or 5m.")


def _open(link: str | None, words: tuple[str, ...], **settings: object) -> "AbstractContextManager[CaptureSession]":
    from appliance.capture.session import open_capture

    path = click.get_current_context().find_root().params["socket"].with_name(DATAPLANE_SOCKET)
    return open_capture(path, link, " ".join(words), **settings)


def _seconds(timeout: str | None) -> float:
    from appliance.config.values import parse_seconds

    return parse_seconds(timeout) if timeout else float("inf")


@contextmanager
def _interruptions() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM in a list, so that neither stops the command in the middle of a record."""
    caught: list[int] = []
    numbers = signal.SIGINT, signal.SIGTERM
    former = [signal.signal(number, lambda which, _: caught.append(which)) for number in numbers]
    try:
        yield caught
    finally:
        for number, handler in zip(numbers, former, strict=True):
            signal.signal(number, handler)


def _batches(session: "CaptureSession", seconds: float, interruptions: list[int]) -> "Iterator[list[Record]]":
    deadline = time.monotonic() + seconds
    while not interruptions and time.monotonic() < deadline:
        yield (records := session.read())
        if not records:
            time.sleep(_POLL_INTERVAL)
    yield session.read()


def _story_lines(story: Json) -> Iterator[str]:
    clock = f"{time.strftime('%H:%M:%S', time.localtime(story['time']))}.{int(story['time'] % 1 * 1000):03}"
    yield from layout.hanging(f"{layout.dim(clock)} ", story["packet"])
    origin = "from the gateway's Linux, for" if story["from_gateway"] else "on"
    sender = f", from LID {story['lid']}" if story["lid"] else ""
    yield f"  {'receive':<11}{story['bytes']} bytes {origin} {story['link']}{sender}"
    has_waited = False
    for step in story["steps"]:
        name, is_last = step["step"], step is story["steps"][-1]
        late = f", after {step['after'] * 1000:.0f} ms" if is_last and has_waited and story["fate"] else ""
        has_waited |= name == "hold"
        start = f"  {layout.state(name) if name == 'drop' else name}{' ' * (11 - len(name))}"
        yield from layout.hanging(start, step["text"] + late)
    if story["fate"] is None:
        yield "  The trace ended before this packet was sent or dropped."
    yield ""


def _trace_lines(result: list[Json]) -> list[str]:
    """Returns only a summary, because each packet's trace was printed when it ended."""
    if not result:
        return ["No packet matched."]
    dropped = sum(story["fate"] == "dropped" for story in result)
    return [f"{counted(len(result), 'packet')} traced, {dropped or 'none'} dropped."]


@click.command()
@click.argument("words", metavar="[FILTER]", nargs=-1)
@click.option(
    "-c", "--count", type=click.IntRange(1, 1000), default=5, metavar="N", help="Trace N packets. The default is 5."
)
@click.option("-i", "--link", metavar="LINK", shell_complete=frame.complete_target, help="Only those from LINK.")
@_timeout_option
@frame.prints(_trace_lines)
def trace(words: tuple[str, ...], count: int, link: str | None, timeout: str | None) -> Any:
    """Follow the next few packets, step by step.

    FILTER is written as for tcpdump. Each packet's story ends with the link that it left by, or the reason that it
    was dropped. Forwarding is slower while this runs. For root only.

    \b
    Examples:
      applianctl trace host 198.51.100.11
      applianctl trace -c 1 -i eth0 'tcp port 2049 and greater 3000'
    """
    from appliance.capture.traces import PacketTraces

    seconds = _seconds(timeout)
    told: list[Json] = []

    def tell(story: Json) -> None:
        told.append(story)
        if not frame.wants_json():
            frame.echo(_story_lines(story))

    with _interruptions() as caught, _open(link, words, trace=True, count=count, snap_length=_TRACED_BYTES) as session:
        stories = PacketTraces(session.verdicts)
        frame.echo([f"Waiting for {counted(count, 'packet')}. Ctrl-C stops."], err=True)
        for records in _batches(session, seconds, caught):
            for story in [*filter(None, map(stories.add, records)), *stories.ended_in_linux(time.time())]:
                tell(story)
            if len(told) == count:
                break
    for story in stories.unfinished.values():
        tell(story)
    return told


def _capture_lines(result: Json) -> Iterator[str]:
    yield f"{counted(result['packets'], 'packet')} captured, {result['lost'] or 'none'} missed."
    if result["lost"]:
        yield "Those were forwarded all the same. A filter or --snap-length would miss fewer."


def _create(file: str) -> BinaryIO:
    if file == "-":
        return os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    try:
        return os.fdopen(os.open(Path(file), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")
    except OSError as error:
        raise Refused(f"cannot create {file}: {error.strerror}", "name a file elsewhere, as in /var/tmp") from None


@click.command()
@click.argument("link", shell_complete=frame.complete_target)
@click.argument("words", metavar="[FILTER]", nargs=-1)
@click.option(
    "-w",
    "--write",
    "file",
    required=True,
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="The pcap file, or - for standard output.",
)
@click.option("-c", "--count", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Stop after N packets.")
@click.option(
    "-s",
    "--snap-length",
    type=click.IntRange(14, _LONGEST_FRAME),
    default=_LONGEST_FRAME,
    metavar="BYTES",
    help="Keep only the first BYTES of each packet.",
)
@_timeout_option
@frame.prints(_capture_lines)
def capture(
    link: str, words: tuple[str, ...], file: str, count: int | None, snap_length: int, timeout: str | None
) -> Any:
    """Write a link's traffic as pcap, InfiniBand too.

    It sees forwarded traffic, which tcpdump on the gateway does not. LINK may be a bridge. FILTER is written as for
    tcpdump. Forwarding is slower while this runs. For root only.

    \b
    Examples:
      applianctl capture ib0 host 198.51.100.11 -w /var/tmp/node11.pcap
      applianctl capture eth0 -s 128 -w - | tcpdump -nr -
    """
    from appliance.capture import pcap

    if file == "-" and sys.stdout.isatty():
        raise Refused("pcap is not for a terminal", 'name a file, or add "| tcpdump -nr -"')
    seconds, packets = _seconds(timeout), 0
    with _interruptions() as caught, _open(link, words, trace=False, count=count, snap_length=snap_length) as session:
        is_cooked = session.kind != "ethernet"
        try:
            with suppress(BrokenPipeError), _create(file) as output:
                output.write(pcap.file_header(is_cooked, snap_length))
                frame.echo([f"Capturing on {link}. Ctrl-C stops."], err=True)
                for records in _batches(session, seconds, caught):
                    output.writelines(pcap.entry(record, is_cooked) for record in records)
                    output.flush()
                    if (packets := packets + len(records)) == count or _reader_has_left(output):
                        break
        except OSError as error:
            raise Refused(f"cannot write {file}: {error.strerror}", "use a filter or --snap-length") from None
    result = {"file": file, "packets": packets, "lost": session.lost}
    if file != "-":
        return result
    frame.echo(_capture_lines(result), err=True)
    return None


def _reader_has_left(output: BinaryIO) -> bool:
    """Returns whether the reader has closed the pipe. On a quiet link, there is no write that could fail."""
    import select

    watch = select.poll()
    watch.register(output, 0)
    return bool(watch.poll(0))
