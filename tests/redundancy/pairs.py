"""Operates the lab's two gateways as a pair."""

from appliance.features.redundancy.shares import share_of
from tests.lab.gateway import Gateway
from tests.lab.topology import ETHERNET, GATEWAY_ETHERNET, GATEWAY_INFINIBAND, IPOIB_HOSTS
from tests.lab.waiting import wait_until
from tests.support.lab.bridging import NEAR, renumber

FAILBACK = "  failback: 3\n"  # The examples end with their redundancy group, so this line can be appended.
SHARED_CPU = "dataplane: workers share CPU 0, which is slower than one worker on each"


def role(gateway):
    groups = gateway.status().get("redundancy", [])
    return " ".join(group["role"] for group in groups)


def second_of(config):
    return config.replace(".2/24", ".3/24").replace("::2/64", "::3/64").replace("priority: 200", "priority: 100")


class Pair:
    def __init__(self, lab, hosts):
        self.first, self.second = Gateway(lab), Gateway(lab, lab.gateway2)
        self.near, self._hosts = ETHERNET, hosts

    def wait_for(self, first, second):
        for gateway, wanted in (self.second, second), (self.first, first):
            if wanted:
                wait_until(lambda: role(gateway) == wanted, f"{gateway.guest.name} to be {wanted}", timeout=180)  # noqa: B023

    def settle(self):
        self.wait_for("master", "backup")
        for gateway in self.first, self.second:
            gateway.wait_until_healthy()
            wait_until(lambda: gateway.complaints() in {"", SHARED_CPU}, "the two to hear of each other")  # noqa: B023

    def transitions(self):
        command = "journalctl -u appliance-keepalived | grep -c Entering"
        return [each.guest.run(command) for each in (self.first, self.second)]

    def wait_for_witnesses(self, only=None):
        """Waits until both gateways, or only one, know a host on InfiniBand that should answer them."""
        command = " || ".join(f"grep -qF {host.guid} /run/appliance/witnesses.json" for host in IPOIB_HOSTS)
        gateways = [only] if only else [self.first, self.second]
        wait_until(lambda: not any(each.guest.attempt(command).status for each in gateways), "witnesses")

    def run(self, config):
        """Applies this config to the first gateway, and the matching backup config to the second."""
        if self.first.saved_config() != config or self.second.saved_config() != second_of(config):
            self.second.apply(second_of(config))
            self.first.apply(config)
        if self.near is not (near := NEAR if "bridges" in config else ETHERNET):
            self.near = near
            renumber(self._hosts, near)
            self.settle()
            self._hosts.guest.run("/opt/forget neighbours")


def balanced(config):
    return config.replace("  id: 51\n", "  id: 51\n  balance: on\n  failback: 3\n")


def gateway_of(pair, hosts, host):
    """Returns the gateway that the host has for its router in both families, or None if they differ."""
    router = GATEWAY_ETHERNET if host is ETHERNET else GATEWAY_INFINIBAND
    lines = map(str.split, hosts.run(host, "ip neighbour").splitlines())
    held = {words[0]: words[words.index("lladdr") + 1] for words in lines if "lladdr" in words}
    ends = [held.get(router.address(version), "") for version in (4, 6)]
    # The second gateway's MAC and GUID both end in 07, after a byte that the first's never has.
    found = {pair.second if each.endswith(("01:07", "02:07")) else pair.first for each in ends}
    return found.pop() if all(ends) and len(found) == 1 else None


def wait_until_divided(pair, hosts):
    """Waits until each gateway has half the shares, and each host uses one of them. Returns the gateways by host."""
    gateways = pair.first, pair.second
    wait_until(lambda: all(len(x.status()["redundancy"][0]["shares"] or ()) == 6 for x in gateways), "the shares")

    def owners():
        hosts.wait_until_reachable()
        found = {host: gateway_of(pair, hosts, host) for host in (ETHERNET, *IPOIB_HOSTS)}
        owned = {each: each.status()["redundancy"][0]["shares"] for each in gateways}
        is_settled = all(share_of(int(host.guid, 16)) in owned.get(found[host], ()) for host in IPOIB_HOSTS)
        return found[ETHERNET] and is_settled and found

    return wait_until(owners, "each host to use its own gateway")
