"""Lets a test control the OpenSM in the hosts guest, and ask what it knows about the fabric."""

import re

from .driver import Lab
from .topology import GATEWAY_INFINIBAND, Node
from .waiting import wait_until

USUAL_PORT, STANDBY_PORT = 2, 6
BROADCAST_GROUP = "ff12:401b:ffff::ffff:ffff"


class Manager:
    def __init__(self, lab: Lab) -> None:
        self.guest = lab.hosts
        self.running = {USUAL_PORT}
        self._partitions = lab.share / "partitions.conf"
        self._first_partitions = self._partitions.read_text() if self._partitions.exists() else None
        self._is_unusual = False

    def start(
        self, port: int = USUAL_PORT, asks_to_reregister: bool = True, priority: int = 0, ignores_others: bool = False
    ) -> None:
        options = f"/run/sm{port}.conf"
        settings = {
            "no_clients_rereg": not asks_to_reregister,
            "sm_priority": priority,
            "ignore_other_sm": ignores_others,
        }
        lines = "".join(f"{key} {str(value).upper()}\n" for key, value in settings.items())
        self.guest.run(f"printf '{lines}' >{options}")
        self.guest.run(f"rm -f /run/sm{port}/log; /opt/sm start {port} -F {options}")
        self.running.add(port)
        self._is_unusual |= port != USUAL_PORT or any(settings.values())
        self.wait_for_log(port, "SUBNET UP|Entering STANDBY")

    def stop(self, port: int = USUAL_PORT) -> None:
        self.guest.run(f"/opt/sm stop {port}")
        self.running.remove(port)

    def restart(self) -> None:
        self.stop()
        self.start()

    def sweep(self) -> None:
        """Makes OpenSM read its partitions file again and sweep the fabric."""
        self.guest.run(f"/opt/sm reload {USUAL_PORT}")

    def wait_for_log(self, port: int, pattern: str) -> None:
        command = f"grep -qE '{pattern}' /run/sm{port}/log"
        wait_until(lambda: not self.guest.attempt(command).status, f'the manager on port {port} to log "{pattern}"')

    def set_partitions(self, *lines: str) -> None:
        self._is_unusual = True
        self._partitions.write_text("".join(f"{line};\n" for line in lines))

    def assign_new_lid(self, node: Node) -> int:
        """Edits OpenSM's cache so that the node gets a new LID when OpenSM next starts. Returns that LID."""
        cache = f"/run/sm{USUAL_PORT}/guid2lid"
        lid = 1 + max(int(line.split()[1], 16) for line in self.guest.run(f"cat {cache}").splitlines() if line)
        self.guest.run(f"sed -i 's/^{node.guid} .*/{node.guid} {lid:#06x} {lid:#06x}/' {cache}")
        return lid

    def _members(self) -> list[tuple[str, ...]]:
        def query() -> list[tuple[str, ...]]:
            records = self.guest.attempt("saquery -C lab0 --smkey 1 MCMR").stdout
            pattern = r"MGID\.+(\S+)\s+PortGid\.+(\S+).*?mlid\.+(\S+).*?JoinState\.+(\S+)"
            return re.findall(pattern, records, re.DOTALL)

        # The hosts always join the broadcast group. So an empty answer is a failed query, which no test may rely on.
        return wait_until(query, "the manager to list its groups")

    def mlids(self) -> dict[str, int]:
        return {mgid: int(mlid, 16) for mgid, _, mlid, _ in self._members()}

    def groups_of(self, node: Node) -> set[str]:
        """Returns the multicast groups of which the node is a full member."""
        return {mgid for mgid, gid, _, state in self._members() if gid == node.gid and int(state, 16) & 1}

    def gateways_groups(self) -> set[str]:
        return self.groups_of(GATEWAY_INFINIBAND)

    def restore(self) -> None:
        if self._first_partitions is None:
            self._partitions.unlink(missing_ok=True)
        else:
            self._partitions.write_text(self._first_partitions)
        if self._is_unusual:
            for port in list(self.running):
                self.stop(port)
        if not self.running:
            self.start()
