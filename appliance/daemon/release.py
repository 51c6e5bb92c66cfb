"""Gives Linux back all that the gateway has taken, before it is uninstalled. Both services must have stopped."""

from appliance.gateway.feature_set import FeatureSet
from appliance.linux import steering, twins, vrfs
from appliance.runtime.runtime import Runtime


async def release(runtime: Runtime, features: FeatureSet) -> None:
    for name, is_twin in (await runtime.kernel.run(twins.list_interfaces)).items():
        if is_twin:
            await runtime.kernel.run(twins.remove_twin, name)
    await runtime.kernel.run(vrfs.set_up_vrfs, (), {})
    await runtime.kernel.run(runtime.nics.hand_back, ())
    await runtime.kernel.run_aside(steering.clear)
    for feature in features:
        feature.release()
