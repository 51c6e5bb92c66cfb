"""Tests users, the API, SNMP and sFlow on the image, with stock clients on "desk", behind the management port."""

import json
import re
import shutil
from functools import partial

import pytest

from appliance.api.interfaces import indexes
from appliance.features.snmp.mib import GATEWAY
from tests.lab.paths import CHECKOUT
from tests.lab.topology import CONNECTED, ETHERNET, GATEWAY_ETHERNET
from tests.lab.waiting import wait_until
from tests.support.credentials import api_certificates, ssh_key

from .console import PASSWORD, REFUSES, answer, hash_of, press_enter
from .machines import MANAGED, MANAGEMENT_ADDRESS, TRUSTING, scan, sh, ssh

DESK = "203.0.113.130"
SIGNING, HIDING, COMMUNITY = "first-secret-of-snmp", "second-secret-of-snmp", "third-secret-of-snmp"
HASH = hash_of(PASSWORD).strip()
V3 = f"-m '' -On -t 60 -v3 -l authPriv -u monitor -a SHA-256 -A {SIGNING} -x AES -X {HIDING}"
HEALTH = f".{'.'.join(map(str, GATEWAY))}.1.1.0"


@pytest.fixture(scope="module")
def keys(lab):
    """Makes keys and certificates, which the guests find in /mnt/desk. Returns the public keys of ssh."""
    shutil.rmtree(directory := lab.share / "desk", ignore_errors=True)
    directory.mkdir()
    api_certificates(directory, MANAGEMENT_ADDRESS)
    found = {name: ssh_key(directory / name) for name in ("authority", "netadmin", "noc", "late", "anyone")}
    for name, options in {"noc": "-n noc", "late": "-n noc -V 20200101:20200102", "anyone": "-n root,other"}.items():
        sh("ssh-keygen", "-q", "-s", "authority", "-I", name, *options.split(), f"{name}.pub", cwd=directory)
    return found


def users(keys, more=""):
    return f"""users:
  ssh_authorities: {keys["authority"]}
  accounts:
    netadmin: {{role: admin, ssh_keys: {keys["netadmin"]}, password_hash: "{HASH}", certificates: automation}}
    noc: {{role: observer, certificates: dashboard}}
  {more}
"""


SERVICES = f"""api:
  address: {MANAGEMENT_ADDRESS}
  certificate: /etc/appliance/gateway.pem
  private_key: /etc/appliance/gateway.key
  client_authority: /etc/appliance/site.pem
snmp:
  address: {MANAGEMENT_ADDRESS}
  users: [{{name: monitor, auth_password: {SIGNING}, privacy_password: {HIDING}}}]
  community: {COMMUNITY}
  traps: [{{to: {DESK}}}]
sflow: {{collectors: {DESK}, sampling: 1}}
"""


def apply(gateway, config):
    gateway.apply(config)
    wait_until(lambda: "not in force" not in gateway.complaints(), "the accounts")
    wait_until(lambda: not gateway.guest.run("systemctl list-jobs --no-legend"), "sshd to read its config")
    gateway.wait_until_healthy()


def as_user(lab, user, command, key=None):
    return ssh(lab, "desk", MANAGEMENT_ADDRESS, f"'{command}'", f"-i /mnt/desk/{key or user}", user=user)


def is_denied(log_in):
    """After a few failed logins, sshd hangs up on their address for some seconds, so this waits for a verdict."""

    def verdict():
        done = log_in()
        return done if done.status != 255 or "Permission denied" in done.stderr else None

    return wait_until(verdict, "sshd to listen to the desk").status == 255


def at_desk(lab, command):
    return lab.hosts.attempt(f"cd /mnt/desk && ip netns exec desk {command}", timeout=600)


def test_named_users_log_in_by_their_roles_and_root_can_be_shut_out(lab, gateway, keys):
    apply(gateway, MANAGED + users(keys, "root_login: off"))
    try:
        changed = as_user(lab, "netadmin", "applianctl set-mtu 192.0.2.77 1400 && sudo applianctl config rollback")
        assert (changed.status, changed.stderr) == (0, "")
        assert [each["user"] for each in gateway.ask("ListRevisions")[:2]] == [f"netadmin@{DESK}"] * 2
        assert f"user='netadmin@{DESK}'" in gateway.guest.run("journalctl -u applianced -n 20")
        commands = "config show", "version", "confirm"
        others = "journalctl -qn20 -u applianced", "sudo -n true", "ls /efi"
        looked = as_user(lab, "noc", ";".join([*(f"applianctl {each}" for each in commands), *others]))
        assert [each for each in ("netadmin:", HASH, "MTU set", "SLOT") if each in looked.stdout] == [
            "netadmin:",
            "MTU set",
            "SLOT",
        ], looked.stdout
        assert all(
            each in looked.stderr for each in ("only root and admins", "a password is required", "Permission denied")
        )
        for user, key in ("noc", "late"), ("noc", "netadmin"), ("netadmin", "noc"), ("root", "anyone"):
            assert is_denied(partial(as_user, lab, user, "id", key))
        assert is_denied(partial(ssh, lab, "desk", MANAGEMENT_ADDRESS))

        press_enter(lab, "User: ")
        assert "root cannot log in" in answer(lab, "root\r", REFUSES)
        answer(lab, "\r", "User: ")
        answer(lab, "netadmin\r", "Password for netadmin: ")
        answer(lab, f"{PASSWORD}\r", ":~$ ")
        assert "(netadmin)" in answer(lab, "id\r", ":~$ ")
    finally:
        apply(gateway, MANAGED)
    wait_until(lambda: gateway.guest.attempt("getent passwd netadmin || pgrep -x login").status, "the user to be gone")
    assert ssh(lab, "desk", MANAGEMENT_ADDRESS).stdout == "gateway-7\n"


def test_the_api_snmp_and_sflow_serve_the_desk_and_show_no_secret(lab, gateway, hosts, keys):
    def curl(client, call, body=None):
        options = f"--cacert site.pem --cert {client}.pem --key {client}.key" + f" --json '{json.dumps(body)}'" * bool(
            body
        )
        return at_desk(lab, f"curl -s {options} https://{MANAGEMENT_ADDRESS}:8443/v1/{call}").stdout

    def received(name):
        return lab.hosts.run(f"cat /run/{name} | od -An -v -tx1 | tr -d ' \\n'")

    for name, port in ("traps", 162), ("samples", 6343):
        receiver = f"ip netns exec desk socat -T 300 -u UDP-RECV:{port} OPEN:/run/{name}"
        lab.hosts.run(f": >/run/{name}; setsid {receiver} </dev/null >/dev/null 2>&1 &")
    gateway.guest.run("cd /mnt/desk; install -m 600 gateway.pem gateway.key site.pem /etc/appliance")
    config = MANAGED + users(keys) + SERVICES
    apply(gateway, config)

    assert json.loads(curl("automation", "SetMtu", {"target": "192.0.2.77", "mtu": "1400"}))["changed"]
    assert gateway.ask("ListRevisions")[0]["user"] == f"netadmin@{DESK}"
    assert json.loads(curl("dashboard", "SetMtu", {"target": "eth0", "mtu": "1400"}))["kind"] == "forbidden"
    shown = curl("dashboard", "GetConfig")

    hosts.wait_until_reachable()
    hosts.tcp(CONNECTED, ETHERNET, size=300_000)
    octets = f".1.3.6.1.2.1.31.1.1.1.6.{indexes(['ib0'])['ib0']}"

    def counts_the_transfer():
        found = re.search(r"Counter64: (\d+)", at_desk(lab, f"snmpget {V3} {MANAGEMENT_ADDRESS} {octets}").stdout)
        return found and int(found[1]) >= gateway.counters()["links"]["ib0"]["rx_bytes"] > 300_000

    wait_until(counts_the_transfer, "IF-MIB to count the transfer")
    wait_until(lambda: "c633640bc000020a" in received("samples"), "a sample from 198.51.100.11 to 192.0.2.10")
    lab.ethernet_cable(False)
    try:
        wait_until(lambda: "2b0601060301010503" in received("traps"), "linkDown")
    finally:
        lab.ethernet_cable(True)
    gateway.wait_until_healthy()

    listening = {
        tuple(line.split()[0:5:4])
        for line in gateway.guest.run("ss -Hlntu | grep -v ':\\(22\\|68\\|546\\) '").splitlines()
    }
    assert {each for each in listening if MANAGEMENT_ADDRESS in each[1] or each[0] == "tcp"} == {
        ("tcp", f"{MANAGEMENT_ADDRESS}:8443"),
        ("udp", f"{MANAGEMENT_ADDRESS}:161"),
    }
    assert scan(hosts, ETHERNET, GATEWAY_ETHERNET.ipv4, "22,161,705,8443") == []
    for unit in "appliance-api", "appliance-snmp":
        assert gateway.guest.run(f"ps -o user:20= -p {gateway.unit(unit, 'MainPID')}").strip() == unit

    bundle = "applianctl support-bundle /run/b.tgz >/dev/null; tar -xOf /run/b.tgz; rm /run/b.tgz"
    observer = "setpriv --reuid observer --regid appliance --init-groups"
    seen = shown + gateway.guest.run(
        f"{bundle}; journalctl -o verbose -u 'appliance*'; ps -efww; "
        f"{observer} grep -rsh '' /etc/appliance/ /run/appliance/ /run/appliance-users /run/appliance-snmp; true",
        timeout=600,
    )
    private_key = (lab.share / "desk/gateway.key").read_text().split("\n")[2]
    assert [each for each in (SIGNING, HIDING, COMMUNITY, HASH, private_key) if each in seen] == []
    assert "privacy_password" in seen


@pytest.mark.slow
def test_the_play_changes_the_gateway_over_ssh_as_a_named_user(lab, gateway, keys):
    apply(gateway, config := MANAGED + users(keys))
    shutil.copytree(CHECKOUT / "ansible-collection", lab.share / "desk/ansible_collections/appliance/gateway")
    (lab.share / "desk/group.yaml").write_text(re.sub(r"(?m)^mss: .*", "mss: translate", config))
    options = f"-i {MANAGEMENT_ADDRESS}, -u netadmin --key-file netadmin -T 120 --ssh-common-args '{TRUSTING}'"
    environment = "env LANG=C.UTF-8 HOME=/run ANSIBLE_COLLECTIONS_PATH=/mnt/desk"
    done = at_desk(lab, f"{environment} ansible-playbook {options} appliance.gateway.apply </dev/null")
    assert (done.status, "changed=1" in done.stdout) == (0, True), done.stdout + done.stderr
    status = gateway.status()
    assert (status["mss"], status["unconfirmed"]) == ("translate", None)
    assert gateway.ask("ListRevisions")[0]["user"] == f"netadmin@{DESK}"
    assert HASH not in gateway.guest.run("journalctl -n 500")
