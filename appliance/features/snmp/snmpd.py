"""Starts snmpd as the master agent, with only the parts of it that the gateway needs."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import Refused
from appliance.core.files import StagedFile, read_attribute

# snmpd's own IF-MIB would show the twins, and its tables of routes and processes would keep it busy for seconds.
_MODULES = "system_mib,sysORTable,snmp_mib,snmp_mib_5_5,snmpEngine,vacm_conf,usmConf"
_EPOCH = 1_767_225_600  # the start of 2026


def _count_boot(file: Path) -> int:
    """A receiver ignores traps whose count of boots has fallen. By the clock, it also rises on a spare."""
    stored = read_attribute(file)
    boots = max(int(stored) + 1 if stored.isdecimal() else 1, int(time.time() - _EPOCH) // 4)
    with suppress(Refused):  # SNMP must work with a full disk.
        StagedFile(file, f"{boots}\n").commit()
    return boots


async def start(config: Path, runtime: Path, state: Path, agentx: Path) -> asyncio.subprocess.Process:
    """snmpd does not read back what it saves, since that would bring back users that the config no longer has."""
    (own := runtime / "boots.conf").write_text(f"engineBoots {_count_boot(state / 'boots')}\n")
    options = "-f", "-LO", "warning", "-r", "-C", "-c", f"{own},{config}", "-I", _MODULES, "-x", f"unix:{agentx}"
    environment = {"MIBS": "", "MIBDIRS": "", "SNMP_PERSISTENT_DIR": str(runtime)}
    return await asyncio.create_subprocess_exec("/usr/sbin/snmpd", *options, env=environment)
