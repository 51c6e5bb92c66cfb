"""Takes the dataplane's samples and the links' counters, and sends them to the collectors."""

import asyncio
from base64 import b64decode
from collections.abc import Iterator

from appliance.api.interfaces import indexes, read_interfaces
from appliance.config.model import Config, EthernetConfig
from appliance.core.timers import now, wait_for
from appliance.core.varlink import Json
from appliance.features.sflow.back_off import BackOff
from appliance.features.sflow.collector import Collector
from appliance.features.sflow.config import SFLOW, SflowConfig
from appliance.features.sflow.datagrams import SAMPLE, Encoder, Source
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks

_POLL_INTERVAL = 0.25
_AT_ONCE = 200 * SAMPLE.size  # After so many samples, applianced's other work has its turn.


def _sources(config: Config) -> dict[bytes, Source]:
    numbers = indexes(each.name for each in (*config.links, *config.bridges))
    vlans = {link.name: link.vlan for link in config.links if isinstance(link, EthernetConfig)}
    return {
        name.encode().ljust(16, b"\0"): Source(index, name in vlans, vlans.get(name)) for name, index in numbers.items()
    }


class Exporter(SessionHooks):
    def __init__(self, gateway: Gateway, state: Json) -> None:
        self._gateway = gateway
        self._counters = gateway.runtime.counters
        self._encoder = Encoder(now())
        self._settings: SflowConfig | None = None
        self._sources: dict[bytes, Source] = {}
        self._back_off = BackOff(0, now())
        self._news = asyncio.Event()
        self.rate: int = state["sampling"]
        self.collectors: list[Collector] = []

    async def commit(self, config: Config, thorough: bool) -> list[str]:
        if (settings := SFLOW.of(config)) != self._settings:
            self.close()
            self._settings, self._back_off = settings, BackOff(settings.sampling if settings else 0, now())
            self.collectors = [Collector(*each) for each in settings.collectors] if settings else []
            self._news.set()
        self._sources = _sources(config) if settings else {}
        await self._follow_rate()
        return []

    async def _follow_rate(self) -> None:
        if self.rate != self._back_off.rate:
            was_off, self.rate = not self.rate, self._back_off.rate
            if was_off:  # These samples are from the last time that sFlow was on.
                self._gateway.dataplane.post("TakeSamples")
            await self._gateway.dataplane.call("SetSampling", rate=self.rate)

    async def run(self) -> None:
        counters_sent = -float("inf")
        while True:
            await wait_for(self._news, _POLL_INTERVAL if self._settings else None)
            if self._settings:
                await self._send_flow_samples()
            if self._settings and now() - counters_sent >= self._settings.interval:
                counters_sent = now()
                interfaces = await read_interfaces(self._gateway.config, self._gateway)
                self._send(self._encoder.counter_sample(each) for each in interfaces if each["counters"])

    async def _send_flow_samples(self) -> None:
        found = await self._gateway.dataplane.call("TakeSamples")
        taken, lost = b64decode(found["samples"]), found["lost"]
        self._back_off.on_taken(len(taken) // SAMPLE.size, lost, now())
        await self._follow_rate()
        for start in range(0, len(taken), _AT_ONCE):
            self._send(self._encoder.flow_samples(taken[start : start + _AT_ONCE], lost * (start == 0), self._sources))
            await asyncio.sleep(0)

    def _send(self, samples: Iterator[bytes]) -> None:
        own = (each.source(now()) for each in self.collectors)
        if agent := (self._settings.address if self._settings else None) or next(filter(None, own), None):
            datagrams = list(self._encoder.datagrams(agent, samples, now()))
            for collector in self.collectors:
                unsent = collector.send(datagrams, now())
                self._counters.update(sflow_datagrams=len(datagrams) - unsent, sflow_datagrams_lost=unsent)
        else:
            self._counters["sflow_datagrams_lost"] += len(self.collectors)

    def close(self) -> None:
        for collector in self.collectors:
            collector.close()
