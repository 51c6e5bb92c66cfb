"""Tests who gets a shell at the image's console, and the ways to set its password."""

import signal
import stat
from contextlib import contextmanager

import pytest

from appliance.config.history import Entry, History
from appliance.config.reader import read_config
from appliance.core import locations
from appliance.core.errors import Refused
from appliance.system import console, image, netboot, password, provision, reset
from appliance.system.console import Access
from tests.support.daemon.rig import CONFIG
from tests.support.system import write_files
from tests.unit.image import Image, hash_of

MANAGED = CONFIG + "management: {port: eno1}\n"
IN_BAND = CONFIG + "management: {in_band: eth0}\n"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA admin"
OPTIONS = "setup --ethernet 00:09.0 --ethernet-mtu 1500 --ethernet-address 192.0.2.1/24 --bridge --router none"
OPTIONS += " --infiniband mlx5_0/1 --pkey 0x7fff --management none"


@pytest.fixture
def box(tmp_path, monkeypatch):
    return Image(tmp_path, monkeypatch)


def access(config=CONFIG):
    return console.access(read_config(config, ""))


@pytest.mark.parametrize(
    ("config", "keys", "secret", "expected"),
    [
        (None, None, None, Access.OPEN),
        (None, KEY, None, Access.OPEN),
        (None, None, "secret", Access.PASSWORD),
        (MANAGED, KEY, "secret", Access.PASSWORD),
        (MANAGED, KEY, None, Access.LOCKED_FOR_SSH),
        (IN_BAND, f'# ours\r\n\r\nfrom="192.0.2.*" {KEY}\r', None, Access.LOCKED_FOR_SSH),
        (CONFIG, KEY, None, Access.NEW_PASSWORD),
        (MANAGED, None, None, Access.NEW_PASSWORD),
        (MANAGED, "", None, Access.NEW_PASSWORD),
        (MANAGED, f"# {KEY}", None, Access.NEW_PASSWORD),
        (MANAGED, KEY[:40], None, Access.NEW_PASSWORD),
    ],
    ids=lambda value: "text" if isinstance(value, str) else None,
)
def test_what_the_console_asks_and_when_status_warns(box, config, keys, secret, expected):
    box.set_up(config, keys, secret)
    assert access(config or "version: 1") is expected
    assert len(console.warnings(read_config(config or "version: 1", ""))) == (expected is Access.NEW_PASSWORD)


def test_a_gateway_that_has_lost_its_config_file_still_has_an_owner(box):
    History(locations.CONFIG_FILE).catch_up(CONFIG, Entry("setup"))
    assert access() is Access.NEW_PASSWORD


def test_keys_that_cannot_be_read_do_not_open_the_console(box):
    box.set_up(MANAGED)
    image.ROOT_KEYS.mkdir(parents=True)
    assert access(MANAGED) is Access.LOCKED_FOR_SSH


def test_nobody_comes_in_before_the_first_boots_files_have_been_read(box):
    console.FAULTS.unlink()
    assert access() is Access.LOCKED_BY_FAULT
    provision.main()
    assert access() is Access.OPEN


def test_only_the_right_password_lets_in(box):
    box.set_up("ethernet: [", secret="secret")
    with box.login() as terminal:
        terminal.expect("Password for root: ", "secret \n")
        terminal.expect("Wrong password.")
        terminal.expect("Password for root: ", "secret\n")
        assert terminal.finish() == 0
    assert "secret" not in terminal.output


@pytest.mark.parametrize("secret", ["secret", None])
@pytest.mark.parametrize("keys", ["\x03", "\x04", "\x1c", None], ids=["interrupt", "end", "quit", "silence"])
def test_leaving_a_question_lets_nobody_in(box, secret, keys):
    box.set_up(secret=secret)
    with box.login() as terminal:
        terminal.expect("Password for root: " if secret else "New password: ", keys or "")
        if not keys:
            terminal._process.send_signal(signal.SIGALRM)
            terminal.expect("no password came in time")
        assert terminal.finish() != 0
    assert box.hash_file.exists() == bool(secret)


@pytest.mark.parametrize("stored", ["", "*0", "*1", "!", "$6$cut", "é"])
def test_a_damaged_hash_matches_nothing(box, stored):
    box.hash_file.write_text(stored)
    assert (access(), password.is_right(""), password.is_right(stored)) == (Access.PASSWORD, False, False)


def test_a_locked_console_names_the_cure_even_with_a_spoilt_config(box):
    box.set_up("ethernet: [", KEY)
    History(locations.CONFIG_FILE).catch_up(MANAGED, Entry("setup"))
    with box.login() as terminal:
        terminal.expect('log in by ssh, and run "passwd"')
        assert terminal.finish() == 1


def test_with_no_other_way_in_the_console_takes_a_new_password(box):
    box.set_up()
    with box.login() as terminal:
        terminal.expect("New password: ", "\n")
        terminal.expect("the password is empty")
        terminal.expect("New password: ", "secret\n")
        terminal.expect("Retype new password: ", "secrte\n")
        terminal.expect("differ")
        terminal.expect("New password: ", "secret\n")
        terminal.expect("Retype new password: ", "secret\n")
        assert terminal.finish() == 0
    assert password.is_right("secret")


def test_a_question_that_was_left_open_cannot_replace_the_owners_password(box):
    box.set_up()
    with box.login() as terminal:
        terminal.expect("New password: ", "late\n")
        box.set_up(secret="owner")
        terminal.expect("Retype new password: ", "late\n")
        assert terminal.finish() == 1
    assert password.is_right("owner")


def test_a_disk_that_takes_no_password_does_not_shut_the_only_door(box):
    box.set_up()
    (box.data / ".password_hash.new").mkdir()
    with box.login() as terminal:
        terminal.expect("New password: ", "secret\n")
        terminal.expect("Retype new password: ", "secret\n")
        terminal.expect("cannot save")
        assert terminal.finish() == 0


@pytest.mark.parametrize(
    ("arguments", "given"), [("", " a b \n a b \n"), ("root", " a b \r\n a b \r\n"), ("--stdin", " a b ")]
)
def test_passwd_reads_from_a_pipe_and_stores_only_a_salted_hash(box, arguments, given):
    assert box.passwd(arguments, given).returncode == 0
    first = box.hash_file.read_text()
    assert (password.is_right(" a b "), password.is_right("a b")) == (True, False)
    assert (first[:3], stat.S_IMODE(box.hash_file.stat().st_mode)) == ("$y$", 0o600)
    box.passwd(arguments, given)
    assert box.hash_file.read_text() != first


@pytest.mark.parametrize(
    ("arguments", "given", "words"),
    [
        ("observer", "a\na\n", "only root's password"),
        ("", "a\nb\n", "differ"),
        ("", "", "no password was given"),
        ("--stdin", "\n", "empty"),
        ("--stdin", "grüße\n", "use ASCII"),
        ("--stdin", "a" * 600, "too long"),
    ],
    ids=["user", "typo", "nothing", "empty", "umlaut", "long"],
)
def test_a_refused_passwd_keeps_the_old_password(box, arguments, given, words):
    box.set_up(secret="old")
    done = box.passwd(arguments, given)
    assert (done.returncode, words in done.stderr, password.is_right("old")) == (1, True, True), done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hash_on_the_fat_partition_replaces_the_password_once(box, encoding):
    box.set_up(secret="lost")
    (box.fat / "password_hash").write_bytes(f"{hash_of('found')} \r\n\r\n".encode(encoding))
    provision.main()
    assert (password.is_right("found"), list(box.fat.iterdir()), console.faults()) == (True, [], [])


@pytest.mark.parametrize("setting", ["$y$j9T$saltsalt", "$2b$05$saltsaltsaltsaltsaltsu"], ids=["yescrypt", "bcrypt"])
def test_the_other_strong_hashes_are_taken_too(box, setting):
    write_files(box.fat, {"password_hash": password._crypt("secret", setting)})
    provision.main()
    assert password.is_right("secret")


def test_a_credential_sets_the_password_and_replaces_none(box, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(box.directory))
    for secret in ("first", "second"):
        write_files(box.directory, {"passwd.hashed-password.root": hash_of(secret)})
        provision.main()
        assert password.is_right("first")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda _: "hunter2hunter",
        lambda _: "$hunter2",
        lambda _: "",
        lambda _: hash_of("a", "-1"),
        lambda _: password._crypt("", "$6$salt"),
        lambda whole: whole[:-1],
        lambda whole: f"{whole}\n{whole}",
        lambda whole: f"root:{whole}",
    ],
    ids=["plain", "dollar", "empty", "md5", "of-nothing", "cut", "two", "named"],
)
def test_a_file_that_is_no_good_hash_locks_the_console_and_is_not_quoted(box, capsys, spoil):
    write_files(box.fat, {"password_hash": spoil(hash_of("a")), "config.yaml": CONFIG})
    provision.main()
    [warning] = console.warnings(read_config(CONFIG, ""))
    assert (access(), "openssl passwd -6" in warning) == (Access.LOCKED_BY_FAULT, True)
    assert "hunter2" not in warning + capsys.readouterr().out
    box.set_up(secret="old")
    provision.main()
    assert (password.is_right("old"), len(console.faults())) == (True, 1)


@pytest.mark.parametrize(
    ("fetched", "failed", "expected"),
    [
        ("config", "password", Access.LOCKED_BY_FAULT),
        ("config", "keys", Access.LOCKED_BY_FAULT),
        ("keys", "config", Access.LOCKED_BY_FAULT),
        ("password", "config", Access.PASSWORD),
        (None, "config", Access.OPEN),
    ],
)
def test_a_failed_download_does_not_open_a_console_that_was_to_be_guarded(box, monkeypatch, fetched, failed, expected):
    def fetch(url):
        if url == "http://boot/token/lost":
            raise Refused(f"cannot fetch {url}: 404")
        return {"config": MANAGED, "keys": KEY, "password": hash_of("a")}[fetched]

    options = {f"appliance.{fetched}": "http://boot/token/there", f"appliance.{failed}": "http://boot/token/lost"}
    monkeypatch.setattr(image, "kernel_option", options.get)
    monkeypatch.setattr(netboot, "borrowed_network", contextmanager(lambda: (yield)))
    monkeypatch.setattr(netboot, "fetch", fetch)
    provision.main()
    assert (access(MANAGED), "token" in str(console.faults())) == (expected, False)


@pytest.mark.parametrize("file", ["authorized_keys", "password_hash"])
def test_a_file_that_cannot_be_read_does_not_open_a_console_that_it_was_to_guard(box, file):
    write_files(box.fat, {"config.yaml": MANAGED})
    (box.fat / file).write_bytes("# Zürich".encode("cp1252"))
    provision.main()
    assert access(MANAGED) is Access.LOCKED_BY_FAULT
    assert "save the file as UTF-8" in console.faults()[0]


def test_a_factory_reset_takes_a_hash_off_the_fat_partition(box):
    write_files(box.fat, {"password_hash": hash_of("a")})
    reset.order_reset()
    assert list(box.fat.iterdir()) == []


@pytest.fixture
def new(rig):
    rig.config_file.unlink()
    rig.start(healthy=False)
    return rig


def test_setup_asks_for_a_password_once(new, box):
    with box.terminal("cli", OPTIONS) as terminal:
        terminal.expect("Run it now? [Y/n]: ", "\n")
        terminal.expect("New password: ", "secret\n")
        terminal.expect("Retype new password: ", "secret\n")
        assert terminal.finish() == 0
    with box.terminal("cli", f"{OPTIONS} --apply") as terminal:
        assert terminal.finish() == 0
    assert (password.is_right("secret"), new.config_file.exists()) == (True, True)


def test_a_setup_that_was_left_open_ends_once_the_gateway_has_an_owner(new, box):
    with box.terminal("cli", OPTIONS) as terminal:
        terminal.expect("Run it now? [Y/n]: ", "\n")
        terminal.expect("New password: ", "late\n")
        box.set_up(secret="owner")
        terminal.expect("Retype new password: ", "late\n")
        assert terminal.finish() == 1
    assert (password.is_right("owner"), new.config_file.exists()) == (True, False)


def test_a_script_gives_setup_a_hash_which_counts_only_if_the_config_runs(new, box):
    write_files(box.directory, {"hash": hash_of("secret"), "plain": "secret"})
    command = f"{OPTIONS} --password-hash {box.directory}/hash"
    assert "openssl passwd -6" in new.run(f"{OPTIONS} --apply --password-hash {box.directory}/plain").stderr
    assert "only with --apply" in new.run(command).stderr
    assert new.run(f"{command} --apply --dry-run").exit_code == 0
    assert new.run(f"{command} --apply --confirm-within never").exit_code == 1
    assert (list(box.data.iterdir()), new.config_file.exists()) == ([], False)
    assert new.run(f"{command} --apply").exit_code == 0
    assert password.is_right("secret")


def test_status_warns_until_there_is_a_password(rig, box):
    rig.start()
    box.set_up()
    assert [each for each in rig.json("status")["warnings"] if each.startswith("console: ") and '"passwd"' in each]
    box.set_up(secret="secret")
    assert rig.json("status")["warnings"] == []


def test_a_plain_debian_keeps_its_own_passwords(new):
    write_files(new.directory, {"hash": hash_of("secret")})
    assert "is for the image" in new.run(f"{OPTIONS} --apply --password-hash {new.directory}/hash").stderr
