"""The ends of a flow, as `diagnose` and the features speak of them."""

from dataclasses import dataclass

from appliance.core.addresses import IPAddress

type Asked = tuple[str, int | None]  # a protocol, and perhaps a port


@dataclass(frozen=True, slots=True)
class Endpoint:
    link: str
    address: IPAddress
