"""The calls that show the gateway's state."""

import asyncio

from appliance.api import drops, reports
from appliance.api.health import Health
from appliance.config.claims import Role
from appliance.core import logs
from appliance.core.varlink import Json
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.sessions import Sessions
from appliance.hardware.port_counters import read_port_counters
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime


async def status(health: Health) -> Json:
    return await health.status()


async def role(own: Role) -> Json:
    return {"role": own}


async def links(running: RunningConfig, sessions: Sessions) -> list[Json]:
    return reports.links(running.config, sessions.gateway)


async def routes(sessions: Sessions) -> list[Json]:
    return reports.routes(sessions.running()[0])


async def counters(runtime: Runtime, sessions: Sessions, features: FeatureSet) -> Json:
    gateway, _ = sessions.running()
    ports = {port.name: port for port in gateway.infiniband_ports}
    of_ports = {
        name: await asyncio.to_thread(read_port_counters, runtime.sysfs, port.device, port.number)
        for name, port in ports.items()
    }
    found, _ = await drops.read_counters(gateway, features)
    found["descriptions"] = runtime.counter_descriptions | found["descriptions"]
    return found | {"control": runtime.counters, "ports": of_ports}


async def events(after: int = 0) -> list[Json]:
    return [event for event in list(logs.events) if event["id"] > after]
