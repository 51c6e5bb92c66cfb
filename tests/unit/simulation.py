"""Runs the SA and CM state machines in a simulated cluster that loses, delays and duplicates MADs.

Every part of the cluster can restart. All randomness comes from the seed, and the clock is simulated.
"""

import heapq
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

from appliance.core.addresses import LinkAddress, Seat
from appliance.fabric.cm import actions
from appliance.fabric.cm.connection import DataplaneQp, Endpoint
from appliance.fabric.cm.manager import ConnectionManager
from appliance.fabric.cm.messages import Drep, Dreq, Rej, Rep, Req, Rtu, from_mad
from appliance.fabric.cm.outbound import Target
from appliance.fabric.mad import Path, Remote
from appliance.fabric.sa import events
from appliance.fabric.sa.notices import Notice, Trap
from appliance.fabric.sa.subnet import Subnet
from appliance.fabric.sa.window import PortRequests, Window
from tests.support.daemon.fabric import PORT, Administrator, gid, guid, path_to
from tests.unit.wire import OUR_UD_QPN, PEER_UD_QPN, req

FIRST_HOST = 3


@dataclass
class Host:
    """Models the CM of an IPoIB host that runs Linux. Its connections are keyed by its own communication ID."""

    number: int
    lid: int
    accepted: dict[int, Rep] = field(default_factory=dict)
    request: Req | None = None
    reply: Rep | None = None  # This is the gateway's reply to `request`.


class Simulation:
    def __init__(self, seed: int, size: int):
        self.random = Random(seed)
        self.now = 0.0
        self.loss = self.duplication = 0.0
        self.counters = Counter()
        self.hosts = [Host(number, number) for number in range(FIRST_HOST, FIRST_HOST + size)]
        self.by_lid = {host.lid: host for host in self.hosts}
        self.by_gid = {gid(host.number): host for host in self.hosts}
        self.administrator = Administrator(paths={gid(host.number): path_to(host.number) for host in self.hosts})
        self.sa_requests = Counter()  # This counts the requests in each second.
        # The dataplane holds this state, so it survives a restart of the daemon.
        self.qps: dict[int, DataplaneQp] = {}
        self.paths, self.groups, self.saved_state = {}, {}, ""
        self.memberships = set()
        self._agenda, self._numbers, self._tids = [], count(1), count()
        self._spare_lids = count(FIRST_HOST + size)
        self.restart_daemon()

    # Time and the wire

    def after(self, delay, function, *arguments):
        heapq.heappush(self._agenda, (self.now + delay, next(self._numbers), function, arguments))

    def transmit(self, function, *arguments):
        for _ in range((self.random.random() >= self.loss) + (self.random.random() < self.duplication)):
            is_late = self.loss and self.random.random() < 0.01
            self.after(self.random.uniform(1, 3) if is_late else self.random.uniform(0, 0.005), function, *arguments)

    def run(self, seconds):
        end = self.now + seconds
        while True:
            self._carry_out()
            timer = min(each for each in (self.subnet.deadline, self.manager.deadline, end + 1) if each is not None)
            next_entry = self._agenda[0][0] if self._agenda else end + 1
            if min(timer, next_entry) > end:
                self.now = end
                return
            self.now = max(self.now, min(timer, next_entry))
            if timer <= next_entry:
                self.subnet.on_timer(self.now)
                self.manager.on_timer(self.now)
            else:
                _, _, function, arguments = heapq.heappop(self._agenda)
                function(*arguments)

    # The daemon's code around the state machines

    def restart_daemon(self):
        self.subnet = Subnet(PORT, 0xFFFF, self._tids, Window(PortRequests(), "ib0", None), self.counters)
        self.manager = ConnectionManager(Random(self.random.random()), self.counters)
        self.manager.port_up(Endpoint("ib0", PORT, 0xFFFF, 0, (OUR_UD_QPN,)))
        self.manager.resume(list(self.qps.values()), [], self.now)
        if self.subnet.resume(self.saved_state):
            for record in self.paths.values():
                self.subnet.paths.adopt(record, self.now)
        self.subnet.groups.set_memberships(self.memberships, self.now)
        self.subnet.register(self.now)

    def restart_dataplane(self):
        earlier, self.qps = list(self.manager.connections), {}
        self.paths, self.groups, self.saved_state = {}, {}, ""
        self.restart_daemon()
        self.manager.resume([], earlier, self.now)

    def send_to(self, host, connected):
        """Asks for a path, and for a connection if `connected`, as the dataplane does for a packet to the host."""
        self.subnet.paths.want(address := gid(host.number), self.now)
        if connected and (path := self.subnet.paths.record(address)):
            target = Target(str(host.number), "ib0", LinkAddress(PEER_UD_QPN, address, True), path, Seat(0, 0))
            self.manager.outbound.connect(target, self.now)

    def report_usage(self):
        """Reports usage as the dataplane would. A connection counts as busy if both ends hold it."""
        busy = {host.reply.qpn for host in self.hosts if host.reply}
        busy |= {each.qp for each in self.manager.connections if each.peer}
        self.manager.on_usage([replace(qp, idle=0 if qp.qp in busy else 1e9) for qp in self.qps.values()], self.now)

    def _carry_out(self):
        while self.subnet.events:
            match self.subnet.events.popleft():
                case events.SendToSa(mad):
                    self.sa_requests[int(self.now)] += 1
                    self.transmit(self._at_the_sa, mad)
                case events.LinkJoined():
                    self.saved_state = self.subnet.saved_state
                case events.GroupJoined(record):
                    self.groups[record.mgid] = record.mlid
                case events.GroupGone(mgid):
                    self.groups.pop(mgid, None)
                case events.PathFound(address) if path := self.subnet.paths.record(address):
                    self.paths[address] = path
                    self.manager.outbound.follow_path(str(self.by_gid[address].number), path, Seat(0, 0))
        while self.manager.actions:
            match action := self.manager.actions.popleft():
                case actions.Send(remote, mad):
                    self.transmit(self._at_a_host, remote.path.dlid, mad)
                case actions.PathStale(peer):
                    self.subnet.paths.refresh(gid(int(peer)), self.now)
                case actions.UseQp(qp):
                    self.qps[qp] = replace(self.qps[qp], state="sending")
                case actions.CreateQp() | actions.StartQp() | actions.CloseQp():
                    self._in_the_dataplane(action)

    def _in_the_dataplane(self, action):
        match action:
            case actions.CreateQp(local_id, link):
                qp = next(self._numbers)
                self.qps[qp] = DataplaneQp(qp, link, qp, "created", 0, None)
                self._answer_later(self.manager.on_created, local_id, qp, qp)
            case actions.StartQp(qp=qp):
                assert self.qps[qp].state == "created"
                self.qps[qp] = replace(self.qps[qp], state="started", saved_state=action.saved_state)
                self._answer_later(self.manager.on_started, action.local_id)
            case actions.CloseQp(qp):
                del self.qps[qp]
                self._answer_later(self.manager.on_closed, qp)

    def _answer_later(self, method, *arguments):
        self.after(
            self.random.uniform(0, 0.01), lambda: method.__self__ is self.manager and method(*arguments, self.now)
        )

    # The subnet manager

    def _at_the_sa(self, mad):
        if answer := self.administrator.answer(mad):
            self.transmit(lambda: self.subnet.on_mad(answer, self.now))

    def restart_manager(self, asks_to_reregister):
        self.administrator = Administrator(paths=self.administrator.paths)
        if asks_to_reregister:
            self.subnet.register(self.now)

    # The hosts

    def reboot(self, host, new_lid):
        host.accepted, host.request, host.reply = {}, None, None
        if new_lid:
            del self.by_lid[host.lid]
            host.lid = next(self._spare_lids)
            self.by_lid[host.lid] = host
            self.administrator.paths[gid(host.number)] = path_to(host.number, dlid=host.lid)
            if Trap.PORT_CAME in self.administrator.subscriptions:
                notice = Notice(trap=Trap.PORT_CAME, gid=gid(host.number))
                for delay in range(4):  # The subnet manager repeats a report.
                    self.after(delay, self.transmit, lambda: self.subnet.on_notice(notice, self.now))

    def open_from(self, host):
        if host.request is None:
            own = {"ca_guid": guid(host.number), "local_lid": host.lid, "local_gid": gid(host.number)}
            host.request = req(local_id=next(self._numbers), qpn=next(self._numbers), **own)
        if host.reply is None:
            self._tell(host, host.request)

    def _tell(self, host, message):
        sender, mad = Remote(PORT.guid, 0, Path(host.lid)), message.to_mad(1)
        self.transmit(lambda: self.manager.on_mad(mad, sender, self.now))

    def _at_a_host(self, lid, mad):
        if not (host := self.by_lid.get(lid)):
            return
        message, _ = from_mad(mad)
        if isinstance(message, Req):
            reply = next((each for each in host.accepted.values() if each.remote_id == message.local_id), None)
            if reply is None:
                own = {"local_id": next(self._numbers), "qpn": next(self._numbers), "ca_guid": guid(host.number)}
                reply = Rep(remote_id=message.local_id, receive_mtu=65524, **own)
                host.accepted[reply.local_id] = reply
            self._tell(host, reply)
            return
        ids = {"local_id": message.remote_id, "remote_id": message.local_id}
        is_of_its_request = host.request and host.request.local_id == message.remote_id
        if isinstance(message, Rep):
            if is_of_its_request and (host.reply or message) == message:
                host.reply = message
                self._tell(host, Rtu(**ids))
            else:
                self._tell(host, Rej(**ids, subject=1, reason=6))
        elif isinstance(message, Dreq | Rej):
            if is_of_its_request and (host.reply is None or host.reply.local_id == message.local_id):
                host.request = host.reply = None
            host.accepted = {key: each for key, each in host.accepted.items() if each.remote_id != message.local_id}
            if isinstance(message, Dreq):
                self._tell(host, Drep(**ids))

    def break_dead_connections(self):
        """Fails each connection that only one end still holds, as an unacknowledged send would at either end."""
        for each in list(self.manager.connections):
            if each.peer and self.manager.outbound.is_connected(each.peer) and each.is_open:
                host = self.by_lid.get(each.remote.path.dlid)
                if host is None or each.remote_id not in host.accepted:
                    self.manager.on_failed(each.qp, "retries exceeded", self.now)
        for host in self.hosts:
            if host.reply and host.reply.qpn in self.qps:
                self.manager.on_first_packet(host.reply.qpn, self.now)
            elif host.reply:
                host.request = host.reply = None
