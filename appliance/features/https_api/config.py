"""Declares and checks the config section `api`."""

from collections.abc import Iterator
from dataclasses import dataclass

from appliance.config import kinds, listening
from appliance.config.claims import Listener
from appliance.config.keys import key
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress

UNIT = "appliance-api"
_EXAMPLE = (
    "{address: 192.0.2.1, certificate: /etc/appliance/api.pem, private_key: /etc/appliance/api.key, "
    "client_authority: /etc/appliance/clients.pem}"
)


@dataclass(frozen=True, slots=True)
class ApiConfig:
    address: IPAddress = key(
        listening.OWN_ADDRESS, "The one address of the gateway on which the API listens.", required=True
    )
    certificate: str = key(
        kinds.file_path("/etc/appliance/api.pem"), "The gateway's certificate and its chain, as PEM.", required=True
    )
    private_key: str = key(
        kinds.file_path("/etc/appliance/api.key"), "The key of that certificate, as PEM.", required=True
    )
    client_authority: str = key(
        kinds.file_path("/etc/appliance/clients.pem"),
        "The certificates of the authorities that sign the clients', and any revocation lists, as PEM.",
        required=True,
    )
    port: int = key(kinds.number("TCP port", 1024, 65535), "The TCP port.", default=8443)


def _read(reader: LinkReader, node: Node) -> ApiConfig | None:
    settings = reader.read(ApiConfig, node, "api", _EXAMPLE)
    listening.check_address(reader, settings, "the API")
    return settings.gave(ApiConfig(**settings.values)) if settings.check_complete() else None


class _Api(Section[ApiConfig | None]):
    def listeners(self, config: Config) -> Iterator[Listener]:
        if api := self.of(config):
            yield Listener(api, self.name, UNIT, api.address, api.port)

    def included_files(self, config: Config) -> tuple[str, ...]:
        return (api.certificate, api.private_key, api.client_authority) if (api := self.of(config)) else ()

    def warnings(self, config: Config) -> Iterator[str]:
        if not any(each.certificates for each in config.accounts):
            yield 'api: nobody may use it; give an account under "users" its "certificates"'


API = _Api(
    "api",
    kinds.mapping(ApiConfig, _read, may_be_blank=False),
    "Where programs find the gateway's calls over HTTPS. Without it, nothing listens.",
    default=None,
)
SECTIONS = (API,)
