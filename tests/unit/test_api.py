"""Tests the API's real server in front of the whole daemon, with curl and with a client that is generated for it."""

import json
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from appliance.features.https_api import limits
from appliance.features.https_api.limits import Limits, TooMany
from tests.support.credentials import api_certificates, certificate
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT
from tests.support.system import DEADLINE, eventually, sh
from tests.unit.configs import assert_refused

URL = "https://192.0.2.1:8443/v1/"
SECRET = "a-community-of-the-test"
USERS = f"""users:
  accounts:
    robot: {{role: admin, certificates: automation}}
    noc: {{role: observer, certificates: dashboard}}
# community: {SECRET}
"""
API = """api:
  address: 192.0.2.1
  certificate: {0}/gateway.pem
  private_key: {0}/gateway.key
  client_authority: {0}/site.pem
"""
SERVER = """
import runpy, appliance.features.https_api.limits as limits
limits.PATIENCE = {}
runpy.run_module("appliance.features.https_api.server", run_name="__main__")
"""
GENERATED = """
import ssl
from client import Client
from client.api.default import get_config, list_links, set_mtu
from client.models import Refused, SetMtuBody

context = ssl.create_default_context(cafile="{0}/site.pem")
context.load_cert_chain("{0}/automation.pem", "{0}/automation.key")
client = Client(base_url="https://192.0.2.1:8443", verify_ssl=context)
request = SetMtuBody(target="eth0", mtu="1500", based_on=get_config.sync(client=client)["revision_id"])
assert set_mtu.sync(client=client, body=request)["changed"]
refusal = set_mtu.sync(client=client, body=request)
print(type(refusal) is Refused and refusal.kind, [link["mtu"] for link in list_links.sync(client=client)][0])
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    api_certificates(directory := tmp_path_factory.mktemp("certificates"), "192.0.2.1")
    return directory


class Api:
    def __init__(self, rig, made):
        self.rig, self.files, self.log = rig, rig.directory / "tls", rig.directory / "api.log"
        shutil.copytree(made, self.files)
        self.config = CONFIG + USERS + API.format(self.files)

    @contextmanager
    def serving(self, patience=limits.PATIENCE):
        """Does what appliance-api.service does."""
        paths = self.rig.directory / "appliance-api.json", self.rig.directory / "control.sock"
        eventually(paths[0].exists)
        with self.log.open("w") as log:
            command = [sys.executable, "-uc", SERVER.format(patience), *paths]
            server = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        try:
            eventually(lambda: server.poll() or self.rig.json("status")["health"] == "ok")
            yield self
        finally:
            server.terminate()
            assert server.wait(DEADLINE) == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def curl(self, path, *options, client="automation", given=None):
        """Returns the status and the reply. If TLS fails, they are 0 and None."""
        shown = ["--cert", f"{client}.pem", "--key", f"{client}.key"] if client else []
        command = ["curl", "-s", "--cacert", "site.pem", *shown, "-w", "\n%{http_code}", *options, URL + path]
        done = subprocess.run(
            command, cwd=self.files, input=given, capture_output=True, text=True, check=False, timeout=DEADLINE
        )
        body, _, status = done.stdout.rpartition("\n")
        return int(status), json.loads(body) if body[:1] in {"{", "["} else None

    def post(self, method, client="automation", **parameters):
        return self.curl(method, "--json", "@-", client=client, given=json.dumps(parameters))


@pytest.fixture
def idle(rig, made):
    rig.config_file.write_text((api := Api(rig, made)).config)
    rig.start(healthy=False)
    eventually(lambda: rig.json("status")["ready"])
    return api


@pytest.fixture
def api(idle):
    with idle.serving():
        yield idle


def test_a_change_is_tried_made_confirmed_and_named_as_on_the_command_line(api, rig):
    assert api.curl("GetStatus")[1]["health"] == "ok"
    assert api.curl("ListLinks")[1] == rig.json("links")
    new = api.config.replace("9000", "1500")
    status, tried = api.post("ApplyConfig", text=new, file="new.yaml", dry_run=True)
    assert (status, "+    mtu: 1500" in tried["diff"], rig.config_file.read_text()) == (200, True, api.config)
    assert api.post("ApplyConfig", text=new, file="new.yaml", confirm_within="5m", user="root")[1]["unconfirmed"]
    assert api.post("Confirm")[1]["changed"]
    latest = api.curl("ListRevisions")[1][0]
    assert (latest["user"], latest["change"]) == (
        "robot@192.0.2.1",
        "config apply new.yaml",
    )
    assert api.curl("GetConfig?revision=1")[1]["text"] == api.config
    status, refusal = api.post("ApplyConfig", text=new + "mss: of\n", file="new.yaml")
    assert (status, refusal["mistakes"][0]["hint"]) == (400, 'did you mean "off"?')


def test_a_write_that_is_based_on_a_stale_revision_is_refused(api, rig):
    seen = api.curl("GetConfig")[1]["revision_id"]
    newer = rig.json("set-mtu eth0 4000")["revision_id"]
    writes = {
        "ApplyConfig": {"text": api.config, "file": "x"},
        "RollBack": {},
        "SetMtu": {"target": "eth0", "mtu": "4000"},
        "SetMode": {"target": "ib0", "mode": "datagram"},
        "SetRate": {"target": "ib0", "rate": "1G"},
        "Takeover": {},
    }
    assert {api.post(name, based_on=seen, **given)[0] for name, given in writes.items()} == {409}
    assert len(rig.json("config history")) == 2
    assert api.post("RollBack", based_on=newer)[1]["changed"]


def test_only_a_good_certificate_of_a_user_gets_an_answer(api):
    assert [api.curl("GetStatus", client=each)[0] for each in (None, "forged", "expired", "stranger")] == [0, 0, 0, 403]
    assert all(words in api.log.read_text() for words in ("certificate has expired", "refused to 'stranger'"))


def test_an_observer_changes_nothing_and_sees_no_secret(api, rig):
    document = api.curl("openapi.json", client="dashboard")[1]
    of_admins = [x["post"]["operationId"] for x in document["paths"].values() if "For admins" in str(x)]
    assert {"ApplyConfig", "Restore", "Drain"} < {*of_admins}
    assert {api.post(name, "dashboard")[0] for name in of_admins} == {403}
    assert [SECRET in api.curl("GetConfig", client=each)[1]["text"] for each in ("dashboard", "automation")] == [
        False,
        True,
    ]
    guesses = [api.post("DiffConfig", "dashboard", text=api.config.replace(SECRET, x)) for x in (SECRET, "wrong")]
    assert guesses[0] == guesses[1] == (200, guesses[0][1])
    assert rig.apply(api.config.replace("role: admin", "role: observer")).exit_code == 0
    assert api.post("Confirm")[0] == 403


def test_a_revoked_certificate_is_refused(idle, rig):
    (idle.files / "index").touch()
    (idle.files / "ca.cnf").write_text("[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n")
    ca = "openssl ca -config ca.cnf -cert site.pem -keyfile site.key"
    sh(f"cd {idle.files} && {ca} -revoke dashboard.pem && {ca} -gencrl -crldays 3 >list && cat list >>site.pem")
    assert rig.apply(idle.config).exit_code == 0
    with idle.serving():
        assert [idle.curl("GetStatus", client=each)[0] for each in ("dashboard", "automation")] == [0, 200]
        assert "api: a revocation list expires on" in str(rig.json("status")["warnings"])


def test_a_bad_request_is_told_why(api):
    def message(*arguments, **more):
        status, refusal = api.curl(*arguments, **more)
        return status, refusal["message"]

    assert message("SetMtu", "-d", '{"target": "eth0", "mtu": "1500"}') == (400, "the request is not marked as JSON")
    for body in "[]", "{", "[" * 100_000, '{"mtu": [[]]}':
        assert message("SetMtu", "--json", "@-", given=body) == (400, "the request is not a JSON object of parameters")
    assert message("SetMtu", "--json", '{"target": "eth0", "mtu": 1500}')[1].startswith('"mtu" is unknown, missing')
    assert message("GetConfig?revision=x")[0] == 400
    for framing in (), ("-H", "Transfer-Encoding: chunked"):
        assert message("DiffConfig", "--json", "@-", *framing, given=" " * (limits.MAX_BODY + 9))[0] == 413
    large = "DiffConfig", "--json", "@-"
    assert [
        api.curl(*large, client=x, given="{}" + " " * limits.LARGE_BODY)[0] for x in ("automation", "dashboard")
    ] == [200, 413]
    assert (api.curl("SetMtu")[0], api.curl("Nothing")[0]) == (405, 404)


def test_it_says_so_while_applianced_is_down(api, rig):
    rig.stop()
    assert api.curl("GetStatus")[0] == 503
    rig.start()


def test_one_address_cannot_take_all_connections(api):
    with ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection(("192.0.2.1", 8443), DEADLINE, ("198.51.100.1", 0)))
            for _ in range(limits.MAX_CONNECTIONS_OF_ADDRESS + 1)
        ]
        assert (silent[-1].recv(1), api.curl("GetStatus")[0]) == (b"", 200)


def test_each_client_has_its_own_rate_and_number_of_calls():
    def is_served(client, now):
        try:
            with own.serving(client, now):
                return True
        except TooMany:
            return False

    own = Limits()
    assert sum(is_served("a", 0) for _ in range(100)) == limits.BURST
    assert (sum(is_served("a", 1) for _ in range(100)), is_served("b", 1)) == (limits.CALLS_A_SECOND, True)
    with ExitStack() as stack:
        stack.enter_context(own.serving_large())
        with pytest.raises(TooMany):
            stack.enter_context(own.serving_large())
        for _ in range(limits.MAX_CALLS_OF_CLIENT):
            stack.enter_context(own.serving("a", 100))
        assert (is_served("a", 100), is_served("b", 100)) == (False, True)
    with own.serving_large():
        assert is_served("a", 100)


def test_a_connection_whose_request_never_ends_is_closed(idle):
    context = ssl.create_default_context(cafile=idle.files / "site.pem")
    context.load_cert_chain(idle.files / "stranger.pem", idle.files / "stranger.key")
    with idle.serving(patience=10), context.wrap_socket(socket.socket(), server_hostname="192.0.2.1") as connection:
        connection.settimeout(DEADLINE)
        connection.connect(("192.0.2.1", 8443))
        connection.sendall(b"GET /v1/GetStatus HTTP/1.1\r\n")
        assert connection.recv(1) == b""


def test_a_text_with_windows_line_ends_is_the_same_config(api, rig):
    text = "\ufeff" + api.config.replace("\n", "\r\n")
    assert not api.post("DiffConfig", text=text)[1]["differs"]
    assert api.post("ApplyConfig", text=text.replace("9000", "1500"), file="new.yaml")[1]["changed"]
    assert api.post("SetMtu", target="eth0", mtu="9000")[1]["changed"]
    assert rig.config_file.read_bytes().decode() == api.config


def test_a_client_that_is_generated_from_the_document_works(api, rig):
    (rig.directory / "openapi.json").write_text(json.dumps(api.curl("openapi.json")[1]))
    (rig.directory / "generator.yaml").write_text("post_hooks: []")
    (rig.directory / "use.py").write_text(GENERATED.format(api.files))
    options = "--path openapi.json --config generator.yaml --meta none --output-path client --fail-on-warning"
    run = f"cd {rig.directory} && env -u PYTHONPYCACHEPREFIX /opt/clients/bin"
    sh(f"{run}/openapi-python-client generate {options} >&2")
    assert sh(f"{run}/python use.py") == "stale 1500\n"


def test_files_with_which_it_could_not_start_are_refused(idle, rig):
    certificate(idle.files, "other")
    sh(f"cd {idle.files} && openssl pkey -in gateway.key -aes128 -passout pass:word -out locked.key && echo x >x.pem")
    sh(f"cd {idle.files} && install -m 644 gateway.key open.key")
    for old, new, words in [
        ("gateway.key", "other.key", "key values mismatch"),
        ("gateway.key", "locked.key", "has a passphrase"),
        ("gateway.key", "open.key", "chmod 600"),
        ("gateway.pem", "x.pem", "both as PEM"),
        ("site.pem", "x.pem", "holds no whole certificate"),
        ("site.pem", "absent.pem", "cannot read"),
    ]:
        assert words in rig.apply(idle.config.replace(old, new)).stderr
    assert rig.config_file.read_text() == idle.config


def test_it_is_off_until_configured_and_opens_one_port(idle, rig):
    assert (
        'api: nothing listens on 192.0.2.1:8443; see "systemctl status appliance-api"' in rig.json("status")["problems"]
    )
    assert 'iifname "eth0" ip daddr 192.0.2.1 tcp dport 8443 accept' in sh("nft list ruleset")
    assert_refused(
        idle.config + "metrics: {address: 192.0.2.1, port: 8443}", "metrics already listens on 192.0.2.1:8443"
    )
    assert rig.apply(CONFIG).exit_code == 0
    assert ("8443" in sh("nft list ruleset"), (rig.directory / "appliance-api.json").exists()) == (False, False)
