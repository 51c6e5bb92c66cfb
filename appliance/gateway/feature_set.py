"""Creates all the features of applianced, and makes the calls that go to every one of them."""

from collections.abc import Iterator

from appliance import features
from appliance.config.leases import read_leases
from appliance.config.model import Config, uses_dhcp
from appliance.config.store import IncludedFiles
from appliance.gateway.dhcp_clients import DhcpClients
from appliance.gateway.feature import Feature, Wanted
from appliance.gateway.sessions import Sessions
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime


class FeatureSet:
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        kinds: list[type[Feature]] = [DhcpClients, *features.collect("feature", "FEATURE")]
        self._all = [kind(runtime, running, sessions) for kind in kinds]
        self._runtime = runtime
        self._running = running
        self._sessions = sessions
        self._followed: Wanted | None = None

    def __iter__(self) -> Iterator[Feature]:
        return iter(self._all)

    async def check(self, config: Config, files: IncludedFiles) -> None:
        for feature in self:
            await feature.check(config, files)

    async def follow(self) -> None:
        """Brings the features' services in line with the running config. The caller holds the config's lock.

        It does nothing if `Wanted` has not changed.
        """
        config, gateway = self._running.config, self._sessions.gateway
        links = gateway.links.values() if gateway else ()
        wanted = Wanted(
            config.without_sizes(),
            read_leases(self._runtime.run_directory, config),
            {link.name: link.mac for link in links if uses_dhcp(link.config) and link.attached and link.mac},
            self._runtime.pairing.is_inactive(config),
            self._runtime.included_files,
        )
        if wanted != self._followed:
            for feature in self:
                await feature.follow(wanted)
        self._followed = wanted
