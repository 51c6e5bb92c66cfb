"""Gives Linux back what the gateway has taken, for when it is removed. Both services must have stopped."""

from appliance.daemon.host import Host
from appliance.linux import firewall, twins, vrfs


async def release(host: Host) -> None:
    for name, is_twin in (await host.kernel.run(twins.list_interfaces)).items():
        if is_twin:
            await host.kernel.run(twins.remove_twin, name)
    await host.kernel.run(vrfs.set_up_vrfs, ())
    await host.kernel.run(host.nics.hand_back, ())
    host.ipv6_forwarding.set(False)
    host.site_rules.load(None, firewall.ruleset(()))
