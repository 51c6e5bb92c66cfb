"""Runs stages in parallel, so that every core is busy until no stage is left."""

import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.lab.paths import BUILT
from tests.support import failures

from .journal import VARIABLE, Entry, Journal
from .stages import Stage


@dataclass(frozen=True)
class Job:
    stage: Stage
    log: Path
    process: subprocess.Popen[bytes]
    began: float


def start(stage: Stage, name: str, journal: Journal) -> Job:
    log = journal.directory / f"{name}.log"
    # The lab's directory is not in the journal's, which each run clears. The next lab needs those files to stop
    # whatever a killed run has left behind.
    environment = os.environ | {"LAB_DIR": str(BUILT / name)}
    # A `make` stage gets no journal. `make races` repeats the dataplane's tests under the same names, and with a
    # journal it would skip those that have passed.
    if stage.command[0] != "make":
        environment[VARIABLE] = str(journal.directory)
    with log.open("w") as output:
        # The stage gets its own process group, so that an interrupt reaches it only once and it has time to stop its
        # lab.
        process = subprocess.Popen(
            stage.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, process_group=0
        )
    print(f"{name}: started; its output is in {log}", flush=True)
    return Job(stage, log, process, time.monotonic())


def report(job: Job) -> None:
    seconds = time.monotonic() - job.began
    if job.process.returncode:
        text = job.log.read_text(errors="replace")
        print("\n".join(line for line in text.splitlines() if " PASSED " not in line))
        (kept := failures.new_directory(job.log.stem) / job.log.name).write_text(text)
        print(f"{job.log.stem}: FAILED after {seconds:.0f} s; its output is kept in {kept}", flush=True)
    else:
        print(f"{job.log.stem}: passed in {seconds:.0f} s", flush=True)


def run(stages: list[Stage], journal: Journal, cores: int) -> list[str]:
    """Runs the stages, and returns the names of those that failed.

    Tests spend some time waiting, so it takes one stage more than there are cores to keep all cores busy. But each
    gateway in a lab gets a core, because the lab's tests measure how long outages last.
    """
    waiting = [(stage, stage.name) for stage in stages]
    waiting += [(stage, f"{stage.name}-2") for stage in stages if stage.gateways]
    running: dict[int, Job] = {}
    failed = []
    try:
        while waiting or running:
            for stage, name in list(waiting):
                taken = sum(job.stage.gateways for job in running.values())
                if len(running) <= cores and (not stage.gateways or taken + min(stage.gateways, cores) <= cores):
                    waiting.remove((stage, name))
                    job = start(stage, name, journal)
                    running[job.process.pid] = job
            job = running[os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_pid]
            if job.process.wait():
                failed.append(job.stage.name)
            del running[job.process.pid]
            report(job)
            # A stage that runs in two processes has not passed while the other process is still running.
            is_alone = all(other.stage != job.stage for other in running.values())
            waiting = [each for each in waiting if each[0] != job.stage]
            has_passed = is_alone and job.stage.name not in failed
            journal.add(Entry(job.stage.name, True, time.monotonic() - job.began, has_passed))
    finally:
        for job in running.values():
            os.killpg(job.process.pid, signal.SIGINT)
        for job in running.values():
            job.process.wait()
            journal.add(Entry(job.stage.name, True, time.monotonic() - job.began, has_passed=False))
    return list(dict.fromkeys(failed))
