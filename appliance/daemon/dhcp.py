"""Runs dnsmasq for `dhcp` and `dns`, and a client for each link with `addresses: dhcp`. All of this blocks."""

from collections.abc import Mapping
from pathlib import Path

from appliance.config.model import Config, uses_dhcp
from appliance.daemon import units
from appliance.services import dnsmasq
from appliance.services.dhcp_client import Lease

_SERVER, _CLIENT = "appliance-dnsmasq", "appliance-dhcp-client"


def keep_server(run_directory: Path, config: Config, leases: Mapping[str, Lease]) -> None:
    offered = [server for lease in leases.values() for server in lease.name_servers]
    units.keep(run_directory / f"{_SERVER}.conf", dnsmasq.config_file(config, offered))


def keep_clients(run_directory: Path, config: Config, macs: Mapping[str, str]) -> None:
    """A server knows the client by its MAC, so it waits for its port, and starts anew on another."""
    wanted = {link.name for link in config.links if uses_dhcp(link)}
    for name in (units.instances(run_directory, _CLIENT) - wanted) | (wanted & macs.keys()):
        units.keep(run_directory / f"{_CLIENT}@{name}.env", f"MAC={macs[name]}\n" if name in wanted else None)


def problems(config: Config) -> list[str]:
    found = []
    if (config.dhcp or config.dns.links) and (fault := units.why_not_running(_SERVER, "dnsmasq")):
        found.append(f"{'dhcp' if config.dhcp else 'dns'}: {fault}")
    return found
