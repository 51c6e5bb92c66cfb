"""Tests the section `users`: its mistakes, the roles, who is named for a change, and the console."""

import grp
import pwd
from types import SimpleNamespace

import pytest

from appliance.config.reader import read_config, read_stored_config
from appliance.core.errors import NotAllowed
from appliance.core.secrets import hide_secrets
from appliance.daemon import callers, control
from appliance.features.users.feature import Users, logins_of
from appliance.system import console, provision
from appliance.system.console import Access
from tests.support.credentials import ssh_key
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import call_as
from tests.support.system import eventually, write_files
from tests.unit.configs import assert_refused, mistakes
from tests.unit.image import Image, hash_of

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
SSH = "management: {in_band: eth0}\n"
HASH = hash_of("secret")


def users(accounts, more=""):
    return f"{CONFIG}users: {{{more}accounts: {{{accounts}}}}}\n"


@pytest.mark.parametrize(
    ("accounts", "words"),
    [
        ("noc: {}", "noc has no role"),
        ("noc: {role: admn}", 'did you mean "admin"'),
        ("root: {role: admin}", "its own account"),
        ("appliance-api: {role: admin}", "its own account"),
        ("'a b': {role: admin}", "cannot be a user's name"),
        ("'../x': {role: admin}", "cannot be a user's name"),
        (f"noc: {{role: admin, ssh_keys: '{KEY[:-4]}'}}", "cut short"),
        (f"noc: {{role: admin, ssh_keys: '{KEY.replace('ssh-ed25519', 'ssh-rsa')}'}}", "cut short or damaged"),
        (f"noc: {{role: admin, ssh_keys: 'command=\"id\" {KEY}'}}", "remove what stands before it"),
        (f'noc: {{role: admin, ssh_keys: "{KEY}\\n{KEY}"}}', "write them as a list"),
        ("noc: {role: admin, ssh_keys: ~/.ssh/id_ed25519.pub}", "paste the one line"),
        ("noc: {role: admin, password_hash: hunter2}", "openssl passwd -6"),
        (f"noc: {{role: admin, password_hash: {HASH[:-1]}}}", "not a whole hash"),
        (f"noc: {{role: admin, password_hash: {hash_of('a', '-1')}}}", "strong kind"),
        ("noc: {role: admin, certificates: CN=noc}", 'what follows "CN="'),
        ("a: {role: admin, certificates: x}, b: {role: observer, certificates: x}", 'a has the certificate "x" too'),
        ("plumless: {role: admin}, buckeroo: {role: admin}", "would get the user ID of plumless"),
        (", ".join(f"n{number}: {{role: admin}}" for number in range(257)), "only 256 accounts"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_reported_once_with_its_cure(accounts, words):
    assert_refused(users(accounts), words)


def test_every_kind_of_key_that_ssh_keygen_makes_is_taken_but_no_weak_one(tmp_path):
    for number, kind in enumerate(["ed25519", "ecdsa -b 256", "ecdsa -b 521", "rsa -b 2048"]):
        key = ssh_key(tmp_path / str(number), f"-t {kind}")
        [login] = logins_of(read_config(users(f"noc: {{role: admin, ssh_keys: '{key}'}}"), "")).users
        assert login.authorized_keys == key.removesuffix(" test") + "\n"
    assert_refused(users(f"noc: {{role: admin, ssh_keys: '{ssh_key(tmp_path / 'weak', '-t rsa -b 1024')}'}}"), "2048")


@pytest.mark.parametrize(
    ("accounts", "more", "ssh", "cure"),
    [
        ("", "", SSH, "add an admin"),
        (f"noc: {{role: observer, ssh_keys: {KEY}, password_hash: {HASH}}}", "", SSH, "add an admin"),
        ("noc: {role: admin, certificates: noc}", "", SSH, "add an admin"),
        (f"noc: {{role: admin, ssh_keys: {KEY}}}", "", "", "let ssh in"),
        (f"noc: {{role: admin, ssh_keys: {KEY}}}", "", SSH, None),
        ("noc: {role: admin}", f"ssh_authorities: {KEY}, ", SSH, None),
        (f"noc: {{role: admin, password_hash: {HASH}}}", "", "", None),
    ],
    ids=range(7),
)
def test_root_stays_unless_an_admin_can_log_in(accounts, more, ssh, cure):
    text = users(accounts, f"root_login: off, {more}") + ssh
    assert read_stored_config(text, "").admits_root == bool(cure)
    if cure:
        assert_refused(text, cure)
    else:
        read_config(text, "")


@pytest.mark.parametrize(
    "line",
    [
        "password_hash: hunter2",
        "password_hash:\n        hunter2",
        "pasword_hash: hunter2",
        "password: hunter2",
        'password_hash: "hunter2\\x32"',
        f"hash: {HASH}",
    ],
    ids=range(6),
)
def test_a_mistake_does_not_quote_a_password(line):
    text = f"{CONFIG}users:\n  accounts:\n    noc:\n      role: admin\n      {line}\n"
    assert not any(secret in f"{mistakes(text)} {hide_secrets(text)}" for secret in ("hunter2", HASH[-20:]))


def test_a_role_decides_and_the_history_names_the_caller(rig, monkeypatch):
    def call(name, method, **parameters):
        monkeypatch.setattr(callers, "pwd", SimpleNamespace(getpwuid=lambda _: SimpleNamespace(pw_name=name)))
        return call_as(grp.getgrnam("users").gr_gid, rig.directory / "control.sock", method, **parameters)

    monkeypatch.setattr(control, "READING_GROUP", "users")
    rig.directory.chmod(0o755)
    rig.config_file.write_text(users(f"netadmin: {{role: admin, password_hash: {HASH}}}, noc: {{role: observer}}"))
    rig.start()
    assert "only root and admins" in call("noc", "SetMtu", target="eth0", mtu="1500")
    assert (HASH in call("noc", "GetConfig")["text"], HASH in call("netadmin", "GetConfig")["text"]) == (False, True)
    for mtu, claimed in ("1500", "root"), ("1501", "netadmin@192.0.2.10"), ("1502", None):
        assert call("netadmin", "SetMtu", target="eth0", mtu=mtu, user=claimed)["changed"]
    named = ["netadmin", "netadmin@192.0.2.10", "netadmin"]
    assert [each["user"] for each in rig.json("config history")[:3]] == named
    assert [each["details"]["user"] for each in rig.json("events MTU") if each["event"] == "MTU set"] == named
    assert rig.json("counters")["control"]["calls_forbidden"] == 1
    assert "Users: 1 admin and 1 observer; root may log in." in rig.run("status").stdout


@pytest.mark.parametrize(
    ("account", "request_"),
    [("noc", {"on_behalf_of": {"certificate": "x"}}), ("appliance-api", {}), ("appliance-api", {"on_behalf_of": {}})],
)
def test_only_the_apis_server_calls_for_others_and_never_for_itself(account, request_):
    with pytest.raises(NotAllowed):
        callers.identify(read_config(users("netadmin: {role: admin, certificates: x}"), ""), account, request_)


def test_a_services_account_cannot_be_given_a_role(rig):
    rig.start()
    assert "for a service" in rig.apply(users(f"{pwd.getpwuid(1).pw_name}: {{role: admin}}")).stderr


@pytest.fixture
def box(tmp_path, monkeypatch):
    return Image(tmp_path, monkeypatch)


# Debian has an account called "backup". The other is as if the boot had ended before the accounts were made.
@pytest.mark.parametrize(("name", "account"), [("backup", "backup"), ("netadmin", "root")])
def test_a_user_logs_in_at_the_console_with_their_own_password(box, name, account):
    box.set_up(users(f"{name}: {{role: admin, password_hash: {HASH}}}"), secret="of root")
    with box.login() as terminal:
        terminal.expect("User: ", f"{name}\n")
        terminal.expect(f"Password for {name}: ", "of root\n")
        terminal.expect("Wrong password.")
        terminal.expect(f"Password for {name}: ", "secret\n")
        assert terminal.finish() == 0
    assert (box.directory / "account").read_text() == account


@pytest.mark.parametrize("name", ["unknown", "keyed", "noc"])
def test_nobody_else_gets_a_shell(box, name):
    box.set_up(users(f"noc: {{role: observer, password_hash: {HASH}}}, keyed: {{role: admin, ssh_keys: {KEY}}}"))
    with box.login() as terminal:
        terminal.expect("User: ", f"{name}\n")
        for _ in range(1 if name == "noc" else 3):
            terminal.expect(f"Password for {name}: ", "secret\n")
        assert terminal.finish() == 1
    assert (box.directory / "account").read_text() == ""


def test_root_is_kept_from_the_console_until_a_hash_is_put_on_the_disk(box):
    text = users(f"netadmin: {{role: admin, password_hash: {HASH}}}", "root_login: off, ")
    box.set_up(text, secret="of root")
    with box.login() as terminal:
        terminal.expect("User: ", "root\n")
        terminal.expect("root cannot log in here")
        assert terminal.finish() == 1
    write_files(box.fat, {"password_hash": hash_of("new")})
    provision.main()
    assert console.access(read_config(text, "")) is Access.PASSWORD


def test_a_stranger_cannot_choose_roots_password_on_a_gateway_with_an_admin(box):
    box.set_up(text := users(f"netadmin: {{role: admin, password_hash: {HASH}}}"))
    assert console.access(read_config(text, "")) is Access.LOCKED_FOR_USERS


def test_the_last_admin_stays_while_root_has_no_way_in(rig, box, monkeypatch):
    monkeypatch.setattr(Users, "_put_in_force", lambda *_: True)
    rig.config_file.write_text(users(f"netadmin: {{role: admin, password_hash: {HASH}}}"))
    rig.start(healthy=False)
    eventually(lambda: "nobody could log in" in rig.apply(CONFIG).stderr)
    box.set_up(None, secret="of root")
    assert rig.apply(CONFIG).exit_code == 0
