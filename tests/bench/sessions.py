"""Prints how many sessions a second reach a partner's kernel, and writes that to build/bench-sessions.json.

Both gateways are network namespaces on this machine, with the shipped relay. A bridge stands in for
WireGuard, the dataplanes and the link.
"""

import json
import socket
import time
from statistics import median

from tests.support import relays
from tests.support.dataplane.process import BUILD

SESSIONS, RUNS = 100_000, 3
_PORTS = 50_000
# The master translates the packets of a local socket, and sends them into an interface that leads nowhere.
_SITE = f"""set -e
ip link add out up type veth peer name sink && ip link set sink up
ip address add 198.51.100.11/32 dev out && ip route add 203.0.113.0/24 via 192.0.2.9 dev out onlink
ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev out
sysctl net.netfilter.nf_conntrack_udp_timeout=600
nft 'table ip nat {{ chain out {{ type nat hook postrouting priority 100
    oif out ct mark set {relays.MARK} snat to {relays.VIRTUAL}; }}; }}'"""


def open_sessions(master):
    with master.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as host:
        for number in range(SESSIONS):
            host.sendto(b"", (f"203.0.113.{1 + number // _PORTS}", 1024 + number % _PORTS))


def wait_for_all(partner):
    relays.wait_for(lambda: partner.count() >= SESSIONS, "the sessions")
    return time.monotonic()


def check(partner):
    """The count also has the few connections of the relay itself, so the sessions are checked once the clock stops."""
    listing = f"conntrack -L -p udp --reply-dst {relays.VIRTUAL} | wc -l"
    relays.wait_for(lambda: int(partner.sh(listing)) == SESSIONS, "every session, with its translation")


def measure():
    with relays.group() as group:
        master, backup, late = group.of(3)
        master.sh(_SITE)
        master.be_master()
        master.start()
        backup.start()
        master.wait_until_confirmed(1)
        began = time.monotonic()
        open_sessions(master)
        opened = SESSIONS / (wait_for_all(backup) - began)
        check(backup)
        backup.stop()

        late.start()
        relays.wait_for(lambda: late.sh("ss -Htn state established"), "the returning gateway to connect")
        began = time.monotonic()
        copied = SESSIONS / (wait_for_all(late) - began)
        check(late)
        return opened, copied


def main():
    rates = map(median, zip(*(measure() for _ in range(RUNS)), strict=True))
    cases = "Carried over as they open", "Copied to a gateway that returns"
    results = [{"case": case, "value": rate, "unit": "sessions/s"} for case, rate in zip(cases, rates, strict=True)]
    print(f"{SESSIONS:,} UDP sessions under NAT")
    for each in results:
        print(f"{each['case']:34}{each['value']:9,.0f} a second")
    print("The kernel and the relay are real. A bridge stands in for WireGuard and the link.")
    (BUILD / "bench-sessions.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
