"""Gives Linux back what the gateway has taken, for when it is removed. Both services must have stopped."""

from appliance.daemon.host import Host
from appliance.linux import nft, steering, twins, vrfs


async def release(host: Host) -> None:
    for name, is_twin in (await host.kernel.run(twins.list_interfaces)).items():
        if is_twin:
            await host.kernel.run(twins.remove_twin, name)
    await host.kernel.run(vrfs.set_up_vrfs, ())
    await host.kernel.run(host.nics.hand_back, ())
    await host.kernel.run_aside(steering.clear)
    host.ipv6_forwarding.set(False)
    host.ruleset.site.load(None, nft.removal(nft.OUR_TABLE) + nft.removal(nft.GATE_TABLE))
