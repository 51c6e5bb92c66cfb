"""Tests backup and restore against the whole daemon. The real unit's program writes the files."""

import asyncio
import gzip
import io
import json
import os
import random
import socket
import sys
import tarfile
from dataclasses import replace

import pytest

from appliance.cli.client import call
from appliance.config.model import Config
from appliance.core import locations
from appliance.core.backups import MAX_BACKUP_SIZE
from appliance.features.backup import archive, replacing, unit
from appliance.features.dhcp import state
from appliance.system import console, image, provision
from appliance.system.console import Access
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT
from tests.support.system import eventually, sh, write_files
from tests.unit.image import Image, hash_of

HASH = hash_of("secret")
LEASE, OTHER_LEASE, THIRD_LEASE = (f"4102444800 02:00:00:00:00:{n} 192.0.2.{n} node{n} *" for n in (21, 22, 23))
SITE_RULES = "table inet site { chain c { counter comment %s; }; }"
# Of the config of the gateway that has died, this machine has neither port.
THEIRS = CONFIG.replace("0000:00:09.0", "0000:77:00.0").replace(
    "  ib0:\n", "  ib0:\n    port: &port mlx5_7/1  # left\n"
)
PORTS = "--port 77:00.0=00:09.0 --port mlx5_7=mlx5_0/1"
UNIT = f"""#!{sys.executable}
import dataclasses, pathlib, sys
here = pathlib.Path(__file__).parent
if "--property=MainPID" in sys.argv:
    print((here / "daemon").read_text())
elif sys.argv[1:] == ["start", "appliance-restore.service"]:
    sys.path.insert(0, "{ROOT}")
    from appliance.features.backup import unit
    from appliance.features.dhcp import state
    state.STATE = dataclasses.replace(state.STATE, user="daemon")
    unit.obey(pathlib.Path("%s"), pathlib.Path("%s"))
"""


def tar_of(members):
    """Packs a backup by hand, as the first version of the format has it. A TarInfo stands for itself."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in members.items():
            member, data = (
                (content, b"") if isinstance(content, tarfile.TarInfo) else (tarfile.TarInfo(), content.encode())
            )
            member.name, member.size = name, len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def first_format(files, /, **changes):
    manifest = {"format": "appliance-backup", "version": 1, "files": sorted(files), "included": {}}
    manifest |= {"host": "gw7", "time": 1.8e9, "release": "0.2.0"} | changes
    return tar_of({"manifest.json": json.dumps(manifest), **files})


def revision(text, time, action):
    return (
        f"# {json.dumps({'action': action, 'user': 'netadmin', 'settings': [], 'time': time, 'host': 'gw7'})}\n{text}"
    )


def link_to(target):
    member = tarfile.TarInfo()
    member.type, member.linkname = tarfile.SYMTYPE, target
    return member


@pytest.fixture
def leases(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "STATE", replace(state.STATE, directory=tmp_path / "leases", user="daemon"))
    return tmp_path / "leases"


class Spare:
    """A running gateway whose config has a folder of its own."""

    def __init__(self, rig, monkeypatch):
        self.rig, self.folder, self.file = rig, rig.directory / "etc", rig.directory / "backup.tar.gz"
        self.order = rig.directory / "restore-order.json"
        rig.config_file = self.folder / "config.yaml"
        own = f"firewall: {{include: {self.folder}/site.nft}}\n"
        write_files(self.folder, {"config.yaml": CONFIG + own, "site.nft": SITE_RULES % "own"})
        write_files(
            rig.directory, {"bin/systemctl": UNIT % (rig.config_file, self.order), "bin/daemon": str(os.getpid())}
        )
        (rig.directory / "bin/systemctl").chmod(0o755)
        monkeypatch.setenv("PATH", f"{rig.directory}/bin:{os.environ['PATH']}")
        monkeypatch.setattr(locations, "CONFIG_FILE", rig.config_file)
        self.theirs = {
            "config.yaml": THEIRS + own,
            "history/00000007.yaml": revision(THEIRS, 1e9, "an old change"),
            "site/site.nft": f'include "{self.folder}/more/rules.nft"',
            "site/more/rules.nft": SITE_RULES % "theirs",
            "state/dhcp/leases": f"{LEASE}\n{THIRD_LEASE}\n",
            "machine/password_hash": HASH,
        }
        self.included = {f"{self.folder}/site.nft": "site/site.nft"}
        rig.start()

    def restore(self, options=PORTS, data=None, **changed):
        self.file.write_bytes(data or first_format(self.theirs | changed, included=self.included))
        done = self.rig.run(f"restore {self.file} {options}")
        print(done.stderr)
        return done

    def restart(self):
        """Does what systemd does: it runs the unit before applianced."""
        self.rig.stop()
        write_files(self.rig.directory, {"bin/daemon": "0"})
        unit.obey(self.rig.config_file, self.order)
        write_files(self.rig.directory, {"bin/daemon": str(os.getpid())})
        self.rig.start()

    def disk(self):
        """Returns all the files but the history, and the site's rules that are in force."""
        paths = (*self.folder.rglob("*"), *(self.rig.directory / "leases").rglob("*"))
        files = {path: path.read_bytes() for path in paths if path.is_file() and path.parent.name != "history"}
        return files, sh("nft --stateless list table inet site")

    def changes(self):
        return [each["change"].split()[0] for each in self.rig.json("config history")]


@pytest.fixture
def spare(rig, leases, monkeypatch):
    return Spare(rig, monkeypatch)


def test_a_spare_names_the_ports_that_it_lacks_and_takes_their_replacements(spare, rig, leases):
    write_files(leases, {"leases": f"{OTHER_LEASE}\n{LEASE.replace('node21', 'newer')}"})
    before = spare.disk()
    said = " ".join(spare.restore("").stderr.split())
    assert "no port 0000:77:00.0 (of eth0) and mlx5_7/1 (of ib0)" in said
    assert all(each in said for each in ("--port OLD=NEW", "0000:00:0b.0", "mlx5_0/1 (InfiniBand)"))
    assert "has no port 0000:78:00.0" in spare.restore("--port 0000:78:00.0=00:0b.0").stderr
    assert "+    port: &port mlx5_0/1" in spare.restore(f"{PORTS} --dry-run").stdout
    assert (spare.disk(), spare.changes()) == (before, ["found"])

    done = spare.restore()
    assert (done.exit_code, "ssh keys are left out" in " ".join(done.stdout.split())) == (0, True), done.output
    rig.wait_until_healthy()
    assert "    port: &port mlx5_0/1  # left\n" in rig.config_file.read_text()
    assert ("theirs" in spare.disk()[1], spare.changes()) == (True, ["restore", "found", "an"])
    assert (leases / "leases").read_text().split()[3::5] == ["node22", "newer", "node23"]
    assert (leases / "leases").owner() == "daemon"
    assert [path.name for path in spare.folder.glob(".*")] == []


def test_what_backup_writes_is_what_restore_brings_back(spare, rig, leases):
    write_files(rig.directory, {"elsewhere/rules.nft": SITE_RULES % "outside", "leases/vrfs/red/leases": LEASE})
    write_files(spare.folder, {"certificates/api.key": "a key", "drained": ""})
    assert rig.apply(f"{CONFIG}firewall: {{include: {rig.directory}/elsewhere/rules.nft}}\n").exit_code == 0
    made = rig.run(f"backup {spare.file}")
    assert ("It holds secrets" in made.stdout, spare.file.stat().st_mode & 0o777) == (True, 0o600)
    assert "name a new file" in rig.run(f"backup {spare.file}").stderr
    names = sh(f"tar -tf {spare.file}").split()
    assert {"state/dhcp/vrfs/red/leases", "history/00000002.yaml"} < {*names}
    assert "site/drained" not in names

    assert rig.apply(CONFIG).exit_code == 0
    sh(f"cd {rig.directory} && rm -r elsewhere etc/certificates")
    assert "is restored as" in " ".join(spare.restore("", spare.file.read_bytes()).stdout.split())
    assert ((spare.folder / "certificates/api.key").read_text(), "outside" in spare.disk()[1]) == ("a key\n", True)
    assert not (rig.directory / "elsewhere").exists()
    assert spare.changes() == ["restore", "config", "config", "found"], "no revision is lost, and none is there twice"


@pytest.mark.parametrize("ending", ["timer", "rollback", "restart"])
def test_a_restore_that_is_not_confirmed_is_undone_whole(spare, rig, ending):
    before = spare.disk()
    assert spare.restore(f"{PORTS} --confirm-within {1 if ending == 'timer' else 600}").exit_code == 0
    if ending == "timer":
        eventually(lambda: "change undone" in rig.run("events").stdout)
    elif ending == "rollback":
        assert spare.disk() != before
        assert all("has yet to be confirmed" in each.stderr for each in (rig.run("set-mtu eth0 1500"), spare.restore()))
        assert rig.run("config rollback").exit_code == 0
    else:
        spare.restart()
    eventually(lambda: spare.disk() == before)
    assert ("an" in spare.changes(), rig.json("status")["unconfirmed"]) == (False, None)
    assert rig.json("config show")["text"] == rig.config_file.read_text()


def test_a_confirmed_restore_outlasts_a_restart(spare, rig):
    assert spare.restore(f"{PORTS} --confirm-within 60").exit_code == 0
    assert rig.json("confirm")["changed"]
    restored = spare.disk()
    spare.restart()
    assert (spare.disk(), "theirs" in restored[1]) == (restored, True)


def test_an_undo_keeps_the_leases_that_were_given_meanwhile(spare, rig, leases):
    assert spare.restore(f"{PORTS} --confirm-within 60").exit_code == 0
    (leases / "leases").write_text(f"{(leases / 'leases').read_text()}{OTHER_LEASE}\n")
    assert rig.run("config rollback").exit_code == 0
    assert (leases / "leases").read_text() == f"{OTHER_LEASE}\n"


def test_a_restore_that_cannot_be_undone_is_a_problem_until_a_restart_undoes_it(spare, rig, monkeypatch):
    before = spare.disk()
    assert spare.restore(f"{PORTS} --confirm-within 60").exit_code == 0
    (rig.directory / "bin/daemon").write_text("no answer")
    rig.run("config rollback")
    with monkeypatch.context() as patch:
        patch.setattr(asyncio.Lock, "locked", lambda _: True)  # A reconcile may be under way at any time.
        assert "a restore is half done" in str(rig.json("status")["problems"])
    assert "a restore is half done" in rig.run("set-mtu eth0 1500").stderr
    spare.restart()
    assert spare.disk() == before


@pytest.mark.parametrize("confirms", [False, True])
def test_a_restore_that_is_being_made_final_is_no_problem(spare, rig, monkeypatch, confirms):
    seen, make_final = [], replacing.make_final

    def look_first(folder):
        seen.append(call(rig.directory / "control.sock", "GetStatus")["problems"])
        make_final(folder)

    monkeypatch.setattr(replacing, "make_final", look_first)
    assert spare.restore(PORTS + " --confirm-within 60" * confirms).exit_code == 0
    assert rig.run("confirm").exit_code == 0
    [problems] = seen
    assert "half done" not in str(problems)


def test_a_restore_that_fails_midway_leaves_nothing(spare, rig):
    before = spare.disk()
    (blocked := spare.folder / ".site.nft.new").mkdir()
    assert "cannot write the restore's files" in spare.restore(**{"site/a": "first"}).stderr
    blocked.rmdir()
    assert "cannot open 0000:00:0b.0" in spare.restore(PORTS.replace("09.0", "0b.0")).stderr
    rig.wait_until_healthy()
    too_large = spare.theirs["config.yaml"].replace("9000", "9216")
    assert "9216" in spare.restore(**{"config.yaml": too_large}).stderr
    assert "syntax error" in spare.restore(**{"site/more/rules.nft": "nonsense"}).stderr
    assert (spare.disk(), spare.changes(), rig.json("status")["health"]) == (before, ["found"], "ok")


def test_a_damaged_foreign_or_oversized_file_is_refused(spare, rig):
    good, plain, before = first_format(spare.theirs, included=spare.included), {"config.yaml": CONFIG}, spare.disk()
    (spare.folder / "out").symlink_to(outside := rig.directory / "outside")
    outside.mkdir()
    cases = [
        (good[:-9], "damaged or cut short"),
        (good[:200] + bytes([good[200] ^ 1]) + good[201:], "damaged or cut short"),
        (good.replace(b"\n", b"\r\n") + b"\r\n", "damaged or cut short"),
        (CONFIG.encode(), "not a backup"),
        (tar_of({"support/index.json": "{}"}), "not a backup"),
        (tar_of({"manifest.json": "[" * 100_000}), "damaged"),
        (first_format(plain, version=2, release="9.0"), "upgrade to 9.0 first"),
        (first_format(plain, files=["config.yaml", "site/lost"]), "damaged"),
        (first_format(plain, host="a\nb"), "not a host name"),
        (first_format({"config.yaml": "mss: 5"}), "the backup's config:1:"),
        (first_format({"config.yaml": spare.theirs["config.yaml"]}), "the backup lacks"),
        (gzip.compress(bytes(archive.MAX_UNPACKED + 1), 1), "unpacks to more than"),
        (random.randbytes(MAX_BACKUP_SIZE + 1), "larger than 32 MB"),
        (first_format(plain | {f"site/{n}": "" for n in range(archive.MAX_FILES)}), "more than 2000 files"),
        (first_format(plain | {"site/l": link_to("/etc")}), 'since it holds "site/l"'),
        (first_format(plain | {"site/a": "", "site/a/b": ""}), "both as a file and as a folder"),
        *((first_format(plain | {name: "x"}), "since it holds") for name in (f"{outside}/x", "site/../outside/x")),
        *(
            (first_format(plain | {name: "x"}), "has no place")
            for name in ("site/out/x", "site/config.yaml", "site/.restore-undo.json", "state/dhcp/x", "etc/passwd")
        ),
    ]
    for data, words in cases:
        done = spare.restore("", data)
        assert (done.exit_code, words in " ".join(done.stderr.split())) == (1, True), (words, done.stderr)
    assert (spare.disk(), list(outside.iterdir())) == (before, [])


@pytest.fixture
def box(tmp_path, leases, monkeypatch):
    monkeypatch.setattr(socket, "sethostname", lambda _: None)
    return Image(tmp_path, monkeypatch)


def test_a_first_boot_restores_one_and_its_own_seeds_win(box, leases):
    group = THEIRS + "gateways: {gw7: {mss: off}, gw8: {}}\n"
    group = group.replace('    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]\n', "").replace(
        "    addresses: [198", "    #"
    )
    files = {"config.yaml": group, "machine/password_hash": HASH, "state/dhcp/vrfs/red/leases": LEASE}
    files |= {"machine/ssh/host_ed25519_key": "host key", "machine/ssh/authorized_keys": "old keys"}
    (box.fat / "backup.tar.gz").write_bytes(first_format(files))
    write_files(box.fat, {"backup_ports": "# the spare\r\n77:00.0 = eno2\r\n", "authorized_keys": "new keys"})
    provision.main()
    assert 'port: "eno2"' in locations.CONFIG_FILE.read_text()
    kept = {path.name: path.read_text().strip() for path in box.data.rglob("*") if path.is_file()}
    assert kept | {"config.yaml": ""} == {
        "config.yaml": "",
        "hostname": "gw7",
        "password_hash": HASH,
        "host_ed25519_key": "host key",
        "authorized_keys": "new keys",
    }
    assert ((leases / "vrfs/red").owner(), console.faults()) == ("daemon", [])


def test_a_gateway_with_a_config_takes_none_and_a_bad_one_keeps_the_console_locked(box):
    (box.fat / "backup.tar.gz").write_bytes(first_format({"config.yaml": CONFIG, "machine/etc/shadow": "x"}))
    provision.main()
    assert console.access(Config()) is Access.LOCKED_BY_FAULT
    assert ("has no place" in console.faults()[0], list(box.data.iterdir())) == (True, [])
    box.set_up("version: 1")
    (box.fat / "backup.tar.gz").write_bytes(first_format({"config.yaml": CONFIG, "machine/password_hash": HASH}))
    provision.main()
    assert (locations.CONFIG_FILE.read_text(), (image.DATA / "password_hash").exists()) == ("version: 1\n", False)
