"""Declares the key that protects a group's sessions on their way to the partners."""

from collections.abc import Iterable

from appliance.config import kinds
from appliance.config.model import Config

KEY = kinds.scalar(str, kinds.TEXT)


def openings(config: Config, keyed_links: Iterable[str]) -> Iterable[str]:
    return ()


def warnings(config: Config, has_key: bool) -> Iterable[str]:
    return ()
