"""Keeps an advertiser on each link that needs one, and tells the feature when the links may have changed."""

import asyncio

from appliance.config.model import Config
from appliance.features.dhcp.advertisement import advertisements
from appliance.features.dhcp.advertiser import Advertiser
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks


class Hooks(SessionHooks):
    def __init__(self, gateway: Gateway, news: asyncio.Event) -> None:
        self.advertisers: dict[str, Advertiser] = {}
        self._gateway = gateway
        self._news = news

    async def commit(self, config: Config, thorough: bool) -> list[str]:
        wanted = advertisements(config)
        for name in self.advertisers.keys() - wanted:
            self.advertisers[name].withdraw()
            self.advertisers.pop(name).close()
        for name, advertisement in wanted.items():
            if name not in self.advertisers:
                self.advertisers[name] = Advertiser(self._gateway, name, advertisement)
            self.advertisers[name].follow(advertisement)
        self._news.set()
        return []

    def on_announce(self, twin: str) -> None:
        """The link has come up, perhaps on a fabric with another MTU, or we have become its master."""
        if advertiser := self.advertisers.get(twin):
            advertiser.tell_soon()
        self._news.set()

    def close(self) -> None:
        while self.advertisers:
            self.advertisers.popitem()[1].close()
