"""With nothing to forward, a worker sleeps."""

from tests.lab.topology import CONNECTED, ETHERNET

# This script takes two samples, five seconds apart. Each holds the time, the worker's context switches, and the
# nanoseconds that the worker has spent on a CPU.
SAMPLE_WORKER = """
    set -e
    name=$(grep -lx worker-0 /proc/$(systemctl show -P MainPID appliance-dataplane)/task/*/comm)
    sample() {
        read -r now _ </proc/uptime
        read -r running _ switches <"${name%comm}schedstat"
        echo $now $switches $running
    }
    sample; sleep 5; sample"""


def test_an_idle_worker_wakes_fewer_than_20_times_a_second(gateway, hosts):
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, 9000).status == 0
    before, after = (map(float, line.split()) for line in gateway.guest.run(SAMPLE_WORKER).splitlines())
    seconds, wakeups, nanoseconds = (later - earlier for earlier, later in zip(before, after, strict=True))
    assert wakeups / seconds < 20
    assert nanoseconds / 1e9 < seconds / 2, "a worker that never sleeps never wakes either"
