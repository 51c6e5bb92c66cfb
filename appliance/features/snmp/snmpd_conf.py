"""Writes snmpd's config. It lets the users and the community read, and lets nobody write."""

from collections.abc import Iterator
from hashlib import sha256

from appliance import VERSION
from appliance.core.addresses import IPAddress, format_endpoint
from appliance.features.snmp.config import SnmpConfig, SnmpUser
from appliance.features.snmp.mib import GATEWAY

# This is net-snmp's enterprise number, and the mark of an ID that is made of any bytes (RFC 3411).
_ENGINE_PREFIX = "80001f8805"
# These are the groups system, interfaces, snmp, ifMIB and snmpEngine, and our own objects.
_VISIBLE = *(f"1.3.6.1.2.1.{group}" for group in (1, 2, 11, 31)), "1.3.6.1.6.3.10.2.1", ".".join(map(str, GATEWAY))


def engine_id(snmp: SnmpConfig, host: str) -> str:
    """A receiver of traps must be told this ID, so it stays the same after a network boot and on a spare."""
    return f"0x{_ENGINE_PREFIX}{sha256(f'{host} {snmp.address}'.encode()).hexdigest()[:16]}"


def _transport(address: IPAddress, port: int) -> str:
    return f"{'udp' if address.version == 4 else 'udp6'}:{format_endpoint(address, port)}"


def _secrets(user: SnmpUser) -> list[str]:
    escaped = (each.replace("\\", "\\\\").replace('"', '\\"') for each in (user.auth_password, user.privacy_password))
    return [f'"{each}"' for each in escaped]


def _access(snmp: SnmpConfig) -> Iterator[str]:
    yield from (f"view gateway included .{oid}" for oid in _VISIBLE)
    for user in snmp.users:
        signing, hiding = _secrets(user)
        yield f"createUser {user.name} {user.auth.upper()} {signing} AES {hiding}"
        yield f"rouser {user.name} priv -V gateway"
    if snmp.community:
        # "rocommunity" would admit SNMPv1 too, which cannot carry a 64-bit counter.
        yield f"com2sec{'6' * (snmp.address.version == 6)} community default {snmp.community}"
        yield from ("group communities v2c community", 'access communities "" v2c noauth exact gateway none none')


def _traps(snmp: SnmpConfig) -> Iterator[str]:
    users = {each.name: each for each in snmp.users}
    for receiver in snmp.traps:
        if user := users.get(receiver.user or ""):
            signing, hiding = _secrets(user)
            options = f"-v 3 -l authPriv -u {user.name} -a {user.auth.upper()} -A {signing} -x AES -X {hiding}"
        else:
            options = f"-v 2c -c {snmp.community}"
        yield f"trapsess {options} {_transport(*receiver.to)}"


def snmpd_conf(snmp: SnmpConfig, host: str) -> str:
    lines = [
        f"agentaddress {_transport(snmp.address, snmp.port)}",
        *(f"{name} {engine_id(snmp, host)}" for name in ("exactEngineID", "oldEngineID")),
        "master agentx",
        "agentXTimeout 5",
        "dontLogTCPWrappersConnects yes",
        f"sysDescr IPoIB gateway {VERSION}",
        f"sysObjectID .{'.'.join(map(str, GATEWAY))}",
        f"sysLocation {snmp.location or 'unknown'}",
        f"sysContact {snmp.contact or 'unknown'}",
        "sysServices 6",
        *_access(snmp),
        *_traps(snmp),
    ]
    return "".join(f"{line}\n" for line in lines)
