"""Types that describe a flow, which `diagnose` and the features share."""

from dataclasses import dataclass

from appliance.core.addresses import IPAddress

type Asked = tuple[str, int | None]  # the protocol that `diagnose` was asked about, and perhaps a port


@dataclass(frozen=True, slots=True)
class Endpoint:
    link: str
    address: IPAddress


@dataclass(frozen=True, slots=True)
class Forwarded:
    """Where a flow to one of the gateway's own addresses is passed on to."""

    vrf: str | None
    address: IPAddress
    port: int | None
