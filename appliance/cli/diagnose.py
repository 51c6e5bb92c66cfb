"""The commands `diagnose`, `doctor` and `selftest`."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core.errors import Refused, counted
from appliance.core.varlink import Json

_MOST_HOSTS = 65536
_HOSTS_PER_CALL = 256

_since_option = click.option("--since", metavar="TIME", help="Check what hosts sent in the last TIME, or 5m.")
_vrf_option = click.option("--vrf", metavar="NAME", help="Needed only if several VRFs have these addresses.")


def _has_failed(result: Json) -> bool:
    return bool(result["verdict"] == "problem")


def _finding_lines(findings: list[Json]) -> Iterator[str]:
    widest = max((len(each["step"]) for each in findings), default=0)
    for subject in dict.fromkeys(each["subject"] for each in findings):
        yield layout.bold(subject)
        for each in findings:
            if each["subject"] == subject:
                level = layout.dim("skipped") if each["level"] == "skipped" else layout.state(each["level"])
                start = f"  {level}{' ' * (9 - len(each['level']))}{each['step'].ljust(widest)}  "
                yield from layout.hanging(start, each["text"])


def _lines(result: Json, all_well: str) -> Iterator[str]:
    findings = result["findings"]
    yield from _finding_lines(findings)
    problems, warnings = ([each for each in findings if each["level"] == level] for level in ("problem", "warning"))
    counts = [counted(len(found), noun) for noun, found in (("problem", problems), ("warning", warnings)) if found]
    yield ""
    if problems:
        yield f"{layout.bold('Verdict:')} {' and '.join(counts)}."
    else:
        yield from layout.hanging(f"{layout.bold('Verdict:')} ", " ".join([all_well, *(f"{each}." for each in counts)]))
    cures: dict[tuple[str, str | None], list[Json]] = {}
    for each in problems + warnings:
        cures.setdefault((each["cause"], each["cure"]), []).append(each)
    for (_, cure), (first, *others) in cures.items():
        who = f"{first['subject']}: {first['text']}" + (f" (and {len(others)} more)" if others else "")
        yield ""
        yield from layout.hanging(f"{layout.state(first['level'])}  ", who)
        if cure:
            yield from layout.hanging(f"{layout.bold('cure')}     ", cure)


_IF_NOT = 'If they still cannot talk, follow their packets with "applianctl trace".'


def _diagnosis_lines(result: Json) -> Iterator[str]:
    if any(each["level"] == "skipped" for each in result["findings"]):
        return _lines(result, "Nothing is wrong as far as could be probed.")
    size = f", and {result['mtu']} bytes pass whole" if result["mtu"] else ""
    return _lines(result, f"Nothing is wrong between {result['from']} and {result['to']}{size}. {_IF_NOT}")


@click.command()
@click.argument("source", metavar="FROM", shell_complete=frame.complete_target)
@click.argument("destination", metavar="TO", shell_complete=frame.complete_target)
@click.option("--port", metavar="SERVICE", help="Try this port of TO, like tcp/988 or udp/53.")
@_vrf_option
@_since_option
@frame.prints(_diagnosis_lines, fails=_has_failed)
def diagnose(source: str, destination: str, port: str | None, vrf: str | None, since: str | None) -> Any:
    """Find out why one host cannot reach another.

    FROM and TO are IP addresses. For each it checks link, subnet manager, partition, group, route, neighbour, path,
    mode and MTU, and pings it at the size that limits the two. 200 more pings measure loss and round-trip time, and it
    names the drop counters and port errors that grew meanwhile. It ends with a verdict and the cure, and exits 1 if
    something is wrong.

    It names the rules of NAT and the firewall that meet a flow which FROM opens. With --port it does so for that
    service, which may also be a protocol such as icmp. It tries a TCP or UDP port on TO, or where a port forward
    leads, and says whether it is open, refused or filtered.

    \b
    Examples:
      applianctl diagnose 192.0.2.10 198.51.100.11
      applianctl diagnose 198.51.100.11 192.0.2.10 --port tcp/988
      applianctl diagnose --vrf red 198.18.10.7 198.18.11.9
    """
    return frame.call("Diagnose", source=source, destination=destination, port=port, vrf=vrf, since=since)


def _sweep(hosts: str, vrf: str | None) -> Json:
    from appliance.config.scalars import Guid
    from appliance.config.values import parse_match
    from appliance.core.addresses import AddressRange
    from appliance.core.findings import About, Cause, report
    from appliance.diagnosis.hosts import check_sweep

    match = parse_match(hosts)
    if isinstance(match, Guid) or match.num_addresses > _MOST_HOSTS:
        hint = "name the part that is in use, as in 198.51.100.0/24 or 2001:db8:b::1-ff"
        raise Refused(f"{hosts} is not a prefix or range of up to {_MOST_HOSTS} addresses", hint)
    first, total = match.first if isinstance(match, AddressRange) else match.network_address, match.num_addresses
    found: list[Json] = []
    for start in range(0, total, _HOSTS_PER_CALL):
        if sys.stderr.isatty():
            click.echo(f"Probed {start} of {total} addresses, and found {len(found)}.\r", nl=False, err=True)
        part = AddressRange(first + start, first + min(start + _HOSTS_PER_CALL, total) - 1)
        try:
            found += frame.call("ProbeHosts", hosts=str(part), vrf=vrf)
        finally:
            if sys.stderr.isatty():
                click.echo(" " * 60 + "\r", nl=False, err=True)
    nobody = About(hosts).problem("hosts", Cause.HOST_DOWN, "no host answers", 'run "applianctl doctor"')
    return report(check_sweep(found) if found else [nobody]) | {"hosts": found}


def _doctor_lines(result: Json) -> Iterator[str]:
    return _lines(result, "No host differs from the rest." if "hosts" in result else "Nothing is broken.")


@click.command()
@click.option("--hosts", metavar="PREFIX", help="Instead, find the hosts in PREFIX that differ.")
@_vrf_option
@_since_option
@frame.prints(_doctor_lines, fails=_has_failed)
def doctor(hosts: str | None, vrf: str | None, since: str | None) -> Any:
    """Check the whole gateway, its machine and its hosts.

    It checks every link, names hosts that look misconfigured from what they have sent, and looks at hugepages, IOMMU,
    NUMA, PCIe and cables, and for Linux settings that have no effect here. It exits 1 if something is wrong.

    With --hosts, which is for admins, it probes 50 addresses a second, and lists the hosts whose MTU or offer of
    connected mode differs from the rest. PREFIX may be a range.

    \b
    Examples:
      applianctl doctor
      applianctl doctor --hosts 198.51.100.0/24
    """
    if since if hosts else vrf:
        raise click.UsageError("--since does not go with --hosts" if hosts else "--vrf goes only with --hosts")
    return _sweep(hosts, vrf) if hosts else frame.call("Doctor", since=since)


def _selftest_lines(result: Json) -> Iterator[str]:
    yield f"appliance {result['version']} on Linux {result['kernel']}\n"
    yield from _lines(result, "Whatever was tried works.")


@click.command()
@click.option("--peer", metavar="HOST", help="Also try multicast, datagrams and a connection with this IPoIB address.")
@_vrf_option
@frame.prints(_selftest_lines, fails=_has_failed)
def selftest(peer: str | None, vrf: str | None) -> Any:
    """Try this machine's adapters, for a bug report.

    It asks each InfiniBand port for all that the gateway relies on, and sends through it to itself for a second, at
    full speed. Of the Ethernet ports, only those in the config are checked, which may include connecting to a
    neighbour's TCP port 9. Forwarding goes on. The report holds no IP address or host name.
    For root only.

    \b
    Examples:
      applianctl selftest
      applianctl selftest --peer 198.51.100.11
    """
    from appliance.core.errors import Waiting
    from appliance.core.findings import About, Cause, Finding, report
    from appliance.fabric import discovery, loopback

    result, about = frame.call("Selftest", peer=peer, vrf=vrf), About("InfiniBand")
    findings = [Finding(**each) for each in result["findings"]]
    try:
        ports = discovery.read_ports_with_pkeys()
        discovery.choose_port(ports[:1], ())
    except Waiting as waiting:
        return result | report([*findings, about.problem("adapter", Cause.ADAPTER, str(waiting))])
    return result | report([*findings, *(each for port in ports for each in loopback.try_port(port))])
