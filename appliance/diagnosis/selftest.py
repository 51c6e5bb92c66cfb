"""Runs the part of `applianctl selftest` that needs applianced's MAD devices or the dataplane's Ethernet ports."""

import asyncio
import os
from contextlib import suppress

from appliance import VERSION
from appliance.core.errors import Refused, Waiting
from appliance.core.findings import About, Cause, Finding, cause_and_cure, report
from appliance.core.varlink import Json
from appliance.diagnosis.doctor import machine_facts
from appliance.diagnosis.machine import check_machine
from appliance.diagnosis.nic_selftest import check_nic
from appliance.fabric import discovery
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa import records
from appliance.fabric.sa.nodes import NodeQuery, NodeRecord
from appliance.gateway.gateway import Gateway
from appliance.gateway.sessions import Sessions
from appliance.gateway.sizer import Sizer
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected


async def selftest(runtime: Runtime, running: RunningConfig, sessions: Sessions, sizer: Sizer) -> Json:
    facts = await machine_facts(runtime, running.config, sessions.gateway, sizer.running)
    findings, about = list(check_machine(facts)), About("Machine")
    if size := sizer.running:
        findings.append(about.ok("DPDK", f"it runs {size}"))
    else:
        findings.append(about.problem("DPDK", Cause.GATEWAY, *cause_and_cure(str(Disconnected()))))
    for nic in await asyncio.to_thread(runtime.nics.present):
        findings += check_nic(sessions.gateway, size.workers if size else 1, nic)
    async with running.lock:  # Without the lock, a reconcile could close the MAD device of a port that has no link.
        ports = []
        with suppress(Waiting):
            ports = await asyncio.to_thread(discovery.read_ports)
        for found in await asyncio.gather(*(_try_management(runtime, sessions.gateway, port) for port in ports)):
            findings += found
    return report(findings) | {"version": VERSION, "kernel": os.uname().release}


async def _try_management(runtime: Runtime, gateway: Gateway | None, port: Port) -> list[Finding]:
    about, ask = About(port.name), runtime.inquiries.ask
    try:
        runtime.mads.open(port)
    except (Refused, Waiting) as error:
        return [about.problem("umad", Cause.ADAPTER, *cause_and_cure(str(error)))]
    found = [about.ok("umad", "agents for the SA and the CM are registered")]
    # Only a member of a group may attach to it, so multicast is tested only through the links that are running.
    links = gateway.infiniband_links if gateway else ()
    if joined := [link.name for link in links if link.port and link.port.guid == port.guid and not link.reason]:
        found.append(about.ok("multicast", f"{joined[0]} has joined its broadcast group, and is attached"))
    else:
        found.append(about.skipped("multicast", "no link of the config is up on it"))
    if port.state < PortState.ACTIVE:
        return [*found, about.skipped("SA", "the port is not active")]
    try:
        question = records.find_path(port.gid, port.gid, records.MemberRecord(pkey=port.pkeys[0]))
        path = await ask(port, question, records.PathRecord)
        node = await ask(port, NodeQuery(port.guid), NodeRecord)
    except TimeoutError:
        return [*found, about.problem("SA", Cause.NO_SM, f"the subnet manager at LID {port.sm_lid} does not answer")]
    if path and node:
        return [*found, about.ok("SA", f"it gives our node record, and a path to our own LID {path.dlid}")]
    text = f"it gives no {'node record' if path else 'path'} for our own port"
    return [*found, about.warning("SA", Cause.NO_PATH, text, "check that the port is a full member of its partition")]
