"""Provides stand-ins for the dataplane and the MAD device, so that the whole daemon runs without hardware."""

import asyncio
import json
import os
import re
import socket
from collections import deque
from itertools import count
from pathlib import Path

from appliance.fabric.cm import messages
from appliance.fabric.mad import MadClass
from appliance.fabric.umad import Received
from tests.support.daemon.fabric import Administrator, guid
from tests.support.system import open_tap, set_carrier

INTERFACE = Path(__file__).parents[3] / "dataplane/control/appliance.dataplane.varlink"
ETHERNET_MAC = "52:54:00:00:00:01"


class Contract:
    """Checks calls against the dataplane's interface file."""

    def __init__(self):
        text = re.sub(r"#.*", "", INTERFACE.read_text())
        self._bodies = dict(re.findall(r"(?:type|method) (\w+) ?\(((?:[^()]|\([^()]*\))*)\)", text))

    def check(self, kind: str, value) -> None:
        if kind.startswith("?"):
            if value is not None:
                self.check(kind[1:], value)
        elif kind.startswith("[]"):
            assert isinstance(value, list)
            for item in value:
                self.check(kind[2:], item)
        elif simple := {"int": int, "string": str, "bool": bool}.get(kind):
            assert type(value) is simple, (kind, value)
        elif ":" in (body := self._bodies.get(kind, kind)) or not body:
            members = dict(re.findall(r"(\w+): (\([^)]*\)|[^,\s]+)", body))
            assert value.keys() <= members.keys(), (kind, value)
            for name, member in members.items():
                self.check(member, value.get(name))
        else:
            assert value in re.findall(r"\w+", body), (kind, value)


class Dataplane:
    """Stands in for the dataplane. It keeps the tables and holds the twins' TAP devices open, but forwards nothing."""

    def __init__(self, cpus, buffers, on_exit):
        self.sharing = {}
        self.cpus, self.buffers, self._on_exit = cpus, buffers, on_exit
        self.calls, self.faults, self.frames = [], [], []
        self.links, self.settings, self.fabrics, self.taps = {}, {}, {}, {}
        self.routes, self.neighbours, self.groups, self.connections = {}, {}, {}, {}
        self.peers, self.peer_settings, self.used, self.options = {}, {}, [], {}
        self._contract, self._ids = Contract(), count(1)
        self.route_limit, self.members_by_mac = 200_000, {}
        self.listeners, self.hints, self.drops, self.netfilter = {}, [], [], {}
        self.overloaded, self.senders = None, {}  # a worker, and the datagrams that each of its peers sends
        self.traffic = {"rx_packets": 12, "rx_bytes": 34000, "tx_packets": 5, "tx_bytes": 600}
        self.flooded_since, self.share_lost = None, 0.5
        self.nic, self.pause_error = {"counters": {}}, None
        self.queues = [{"frames": 0, "wakeups": 0, "polled": False} for _ in cpus[1:]]
        self.answering, self.is_cut_off = {}, lambda mac: False  # the MACs that answer ARP, by link and address
        self._watchers, self._writers, self._marked = [], [], set()

    async def start(self, path: Path):
        self._server = await asyncio.start_unix_server(self._converse, path)

    def stop(self):
        self._server.close()
        for writer in self._writers:
            writer.close()
        for name in list(self.taps):
            self._close_tap(name)

    def emit(self, kind, **fields):
        for watcher in self._watchers:
            watcher.write(
                json.dumps({"parameters": {"event": {"type": kind, **fields}}, "continues": True}).encode() + b"\0"
            )

    def on_frame(self, name, frame):
        self.frames.append((name, frame))
        if frame[12:14] == b"\x08\x06" and frame[21] == 1:
            mac = self.answering.get((name, socket.inet_ntoa(frame[38:42])))
            if mac and not self.is_cut_off(mac):
                own = bytes.fromhex(mac.replace(":", ""))
                self.to_twin(name, frame[6:12] + own + frame[12:21] + b"\2" + own + frame[38:42] + frame[22:32])

    def to_twin(self, name, frame):
        os.write(self.taps[name], frame)

    def see_peer(self, mac, link_address, link="ib0"):
        self.peers[mac] = {"link": link, "mac": mac, "link_address": link_address}
        self.emit("peer_seen", **self.peers[mac])

    async def _converse(self, reader, writer):
        self._writers.append(writer)
        try:
            while True:
                request = json.loads((await reader.readuntil(b"\0"))[:-1])
                method, parameters = request["method"].removeprefix("appliance.dataplane."), request["parameters"]
                if method == "Watch":
                    self._watchers = [writer]
                    self.emit("watching")
                    continue
                self.calls.append((method, parameters))
                try:
                    self._contract.check(method, parameters)
                    reply = {"parameters": getattr(self, re.sub("([A-Z])", r"_\1", method).lower())(**parameters) or {}}
                except (AssertionError, KeyError) as fault:
                    self.faults.append((method, parameters, repr(fault)))
                    reply = {"error": "appliance.dataplane.Failed", "parameters": {"reason": repr(fault)}}
                except ValueError as refusal:
                    reply = {"error": "appliance.dataplane.Failed", "parameters": {"reason": str(refusal)}}
                writer.write(json.dumps(reply).encode() + b"\0")
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def _get_state(self):
        tables = {"links": self.links, "peers": self.peers, "groups": self.groups, "connections": self.connections}
        return {name: list(table.values()) for name, table in tables.items()} | {
            "listeners": list(self.listeners.values()),
            "cpus": self.cpus,
            "buffers": self.buffers,
            "sampling": 0,
            "netfilter_state": self.netfilter.get("saved_state", ""),
        }

    def _get_link(self, name):
        return {"link": self.links[name]} if name in self.links else {}

    def _exit(self):
        self._on_exit()

    def _get_counters(self):
        traffic = dict(self.traffic)
        drops, descriptions = {"no_route": 3, "ttl_expired": 0}, {"no_route": "no route leads to the destination"}
        if self.flooded_since is not None:
            flood = round((asyncio.get_running_loop().time() - self.flooded_since) * 10_000)
            traffic["rx_packets"], drops["ethernet_queue_full"] = flood, int(flood * self.share_lost)
        links = {name: traffic | ({"rx_missed": 77} if "mac" in link else {}) for name, link in self.links.items()}
        workers = [
            {"forwarded": 1000 + number, "slow_path": 10, "busy_us": 2_500_000, "datagrams": 0, "late_datagrams": 0}
            for number in range(len(self.cpus) - 1)
        ]
        if self.overloaded is not None:
            time = round(asyncio.get_running_loop().time() * 1e6)
            workers[self.overloaded] |= dict.fromkeys(("busy_us", "datagrams", "late_datagrams"), time)
        ports = [(name, port["slot"]) for name, link in self.links.items() for port in link.get("ports", ())]
        return {
            "workers": workers,
            "links": links,
            "link_ports": [{"link": name, "slot": slot} | traffic for name, slot in ports],
            "drops": drops,
            "events": {},
            "gauges": {"buffers": 9},
            "descriptions": descriptions,
        }

    def _take_top_talkers(self):
        return {"hosts": [{"address": "198.51.100.11", "sent_bytes": 9000, "received_bytes": 60, "packets": 2}] * 2}

    def _take_senders(self, worker):
        own = {mac: count for mac, count in self.senders.items() if self.peers[mac]["worker"] == worker}
        return {"peers": [{"mac": mac, "datagrams": count} for mac, count in own.items()]}

    def _get_drops(self):
        return {"drops": self.drops}

    def _get_hints(self):
        return {"hints": self.hints}

    def _set_netfilter(self, **netfilter):
        self.netfilter = netfilter

    def _set_proofs(self, proofs):
        self.proofs = proofs

    def _get_offloads(self, tuples):
        return {"offloads": [{"active": False, "packets": 0, "bytes": 0}] * len(tuples)}

    def _set_sharing(self, vrf="default", **table):
        self.sharing[vrf] = table

    def _get_sharing(self, with_rules=False):
        counts = {"dropped_in": 3, "marked_in": 0, "dropped_out": 4, "marked_out": 5}
        found = {
            kind: [
                {"vrf": vrf, "name": each["name"], "rate": each.get("rate", 0)} | counts
                for vrf, table in self.sharing.items()
                for each in table[kind]
            ]
            for kind in ("links", "rules")
        }
        vrfs = [vrf for vrf, table in self.sharing.items() if table["links"]]
        return found | {"vrfs": vrfs} | ({} if with_rules else {"rules": []})

    def _set_options(self, **options):
        self.options = options

    def _add_link(self, name, kind, device, mac=None, **place):
        assert name not in self.links
        if device == "0000:00:0b.0":
            raise ValueError("no driver for it")
        link = self.links[name] = {"name": name, "kind": kind, "device": device, "up": False, **place}
        if "bridge" not in place:
            tap = self.taps[name] = open_tap(name)
            asyncio.get_running_loop().add_reader(tap, lambda: self.on_frame(name, os.read(tap, 70000)))
        self._set_up(name, kind == "ethernet")
        if kind == "ethernet":
            link |= {"mac": ETHERNET_MAC, "max_mtu": 9100, "speed_mbps": 25000, "driver": "net_ice"}
            link["receive_queues"] = len(self.cpus) - 1
        else:
            assert mac
            link |= {"ports": [], "routers": [], "offer_connected": False} if kind == "infiniband" else {"members": {}}
        return {"link": link}

    def _add_port(self, link, slot, device, port, workers=None, receives=4096, shares_rings=False):
        assert slot not in (each["slot"] for each in self.links[link]["ports"])
        qpns = [0x48 + worker for worker in range(len(self.cpus) - 1)]
        added = {"slot": slot, "device": device, "port": port, "up": False, "qpn": qpns[0], "qpns": qpns, "lacks": []}
        added |= {"workers": workers or [*range(len(qpns))], "receives": receives, "saved_state": ""}
        self.links[link]["ports"].append(added)
        return {"port": added}

    def port(self, link, slot=0):
        [found] = (each for each in self.links[link]["ports"] if each["slot"] == slot)
        return found

    def _remove_port(self, link, slot):
        assert not [each for each in self.connections.values() if (each["link"], each["slot"]) == (link, slot)]
        assert not self.port(link, slot)["up"]
        self.links[link]["ports"].remove(self.port(link, slot))

    def _set_up(self, name, is_up):
        self.links[name]["up"] = is_up
        if bridge := self.links[name].get("bridge"):
            self.set_member(bridge, name, "open" if is_up else "down")
        else:
            set_carrier(self.taps[name], is_up)

    def set_member(self, bridge, name, state, **more):
        self.links[bridge]["members"][name] = state
        self.links[bridge] |= more
        self._set_up(bridge, "open" in self.links[bridge]["members"].values())
        self.emit("link_changed", link=bridge)

    def _set_listeners(self, group, links, routed, vrf=None):
        assert {*links, *routed} <= self.links.keys()
        self.listeners.pop(group, None)
        if links:
            self.listeners[group] = {"group": group, "links": links}

    def _close_tap(self, name):
        asyncio.get_running_loop().remove_reader(self.taps[name])
        os.close(self.taps.pop(name))

    def _set_link(self, name, **settings):
        assert name in self.links
        self.settings[name] = settings
        for link in (link for link in self.links.values() if name == link.get("bridge", link["name"])):
            link["routers"] = settings.get("routers", [])

    def _set_shares(self, link, address, owned):
        assert address in self.settings[link]["balanced"]

    def _set_pause(self, link, pause):
        refusal = {"pause_error": self.pause_error} if self.pause_error and pause != "auto" else {}
        for each in (each for each in self.links.values() if each["device"] == self.links[link]["device"]):
            each.pop("pause_error", None)
            each.update(refusal, pause=pause)
        return refusal

    def _use_next_port(self, link):
        states = self.links[link]["bond"]
        states.insert(0, states.pop())
        self.emit("link_changed", link=link)

    def _find_member(self, link, mac):
        return {"member": self.members_by_mac[mac]} if mac in self.members_by_mac else {}

    def _inspect_port(self, link):
        devices = [self.nic] * len(self.links[link]["device"].split("+"))
        return {"devices": devices, "queues": self.queues, "dpdk": "DPDK 24.11.0"}

    def _remove_link(self, name):
        assert not [each for each in self.connections.values() if each["link"] == name]
        assert not [each for each in self.links.values() if each.get("bridge") == name]
        if "bridge" not in self.links.pop(name):
            self._close_tap(name)
        for table in (self.routes, self.neighbours, self.groups, self.peers):
            for key in [key for key, entry in table.items() if entry.get("link") == name]:
                del table[key]

    def _set_fabric(self, link, slot, saved_state, **fabric):
        self.port(link, slot).update(saved_state=saved_state, up=True)
        assert (link, fabric["broadcast"]) in self.groups
        self.fabrics[link], self.links[link]["offer_connected"] = fabric, fabric["offer_connected"]
        self._set_up(link, True)

    def _clear_fabric(self, link, slot):
        assert self.port(link, slot)["up"]
        self.port(link, slot)["up"] = False
        if not any(each["up"] for each in self.links[link]["ports"]):
            del self.fabrics[link]
            self._set_up(link, False)
        self.groups = {key: group for key, group in self.groups.items() if (key[0], group["slot"]) != (link, slot)}
        for mac, peer in self.peers.items():
            if (peer["link"], peer.get("slot")) == (link, slot):
                del self.peer_settings[mac], peer["slot"], peer["worker"], peer["saved_state"]

    def _update_routes(self, **changes):
        for prefix in changes["remove"]:
            self.routes.pop(prefix, None)
        refused = []
        for route in changes["set"]:
            if len(self.routes) >= self.route_limit and route["to"] not in self.routes:
                refused.append(f"the table is full: {json.dumps(route, separators=(',', ':'))}")
                continue
            assert route["type"] != "forward" or route["link"] in self.links
            self.routes[route["to"]] = route
            self._marked.discard(route["to"])
        return {"refused": refused}

    def _update_neighbours(self, **changes):
        for key in changes["remove"]:
            self.neighbours.pop(key["address"], None)
        for neighbour in changes["set"]:
            assert self.links[neighbour["link"]]["kind"] != "infiniband" or neighbour["mac"] in self.peer_settings
            self.neighbours[neighbour["address"]] = neighbour
            self._marked.discard(neighbour["address"])
        return {"refused": []}

    def _mark(self):
        self._marked = {*self.routes, *self.neighbours}

    def _sweep(self):
        for key in self._marked:
            self.routes.pop(key, None)
            self.neighbours.pop(key, None)

    def _take_used_neighbours(self):
        return {"neighbours": self.used}

    def _fail_neighbour(self, link, address):
        assert link in self.links

    def _fail_peer(self, mac):
        assert mac in self.peers

    def _set_peer(self, mac, saved_state, slot, worker, **settings):
        assert self.port(self.peers[mac]["link"], slot)["up"]
        self.peers[mac] |= {"saved_state": saved_state, "slot": slot, "worker": worker}
        self.peer_settings[mac] = settings

    def _remove_peer(self, mac):
        del self.peers[mac]

    def _set_group(self, link, slot, path, receive):
        group = {"link": link, "slot": slot, "mgid": path["dgid"], "mlid": path["dlid"], "receive": receive}
        self.groups[link, path["dgid"]] = group

    def _remove_group(self, link, mgid):
        self.groups.pop((link, mgid), None)

    def _create_connection(self, link, slot, worker, sends):
        assert self.port(link, slot)["up"]
        number = next(self._ids)
        self.connections[number] = {"id": number, "link": link, "qpn": 0x100 + number, "state": "created", "idle_ms": 0}
        self.connections[number] |= {"slot": slot, "worker": worker, "sends": sends}
        return {"id": number, "qpn": 0x100 + number}

    def _start_connection(self, **given):
        assert len(given["saved_state"]) <= 1024
        self.connections[given["id"]] |= {"state": "started", "saved_state": given["saved_state"]}

    def _use_connection(self, **given):
        assert self.connections[given["id"]]["sends"]
        self.connections[given["id"]] |= {"state": "sending", "peer": given["mac"]}

    def _close_connection(self, **given):
        del self.connections[given["id"]]
        self.emit("connection_closed", id=given["id"])


class Fabric:
    """Stands in for a port's MAD device. It answers as the SA, and as hosts that by default accept every connection."""

    def __init__(self):
        self.administrator = Administrator()
        self.heard = []
        self.receive_mtu = 65524
        self.rejects = False
        self._inbox = deque()
        self._bell = os.eventfd(0, os.EFD_SEMAPHORE)  # Unlike a socket, an eventfd never fills up.

    def fileno(self):
        return self._bell

    def close(self):
        pass

    def deliver(self, mad_class, sender, mad):
        self._inbox.append(Received(mad_class, sender, mad))
        os.eventfd_write(self._bell, 1)

    def receive(self):
        return os.eventfd_read(self._bell) and self._inbox.popleft() if self._inbox else None

    def send(self, mad_class, remote, mad):
        reply = self.administrator.answer(mad) if mad_class is MadClass.SA else self._host_answer(remote, mad)
        if reply:
            self.deliver(mad_class, remote, reply)

    def _host_answer(self, remote, mad):
        message, tid = messages.from_mad(mad)
        self.heard.append(message)
        if isinstance(message, messages.Dreq):
            return messages.Drep(local_id=message.remote_id, remote_id=message.local_id).to_mad(tid)
        if not isinstance(message, messages.Req):
            return None
        if self.rejects:
            return messages.Rej(remote_id=message.local_id, reason=28).to_mad(tid)
        own = {"local_id": len(self.heard), "qpn": len(self.heard), "ca_guid": guid(remote.path.dlid)}
        return messages.Rep(**own, remote_id=message.local_id, receive_mtu=self.receive_mtu).to_mad(tid)
