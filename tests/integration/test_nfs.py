"""NFS mixes small requests with large replies, and is the first to hang when mode and MTU disagree."""

import pytest

from tests.lab.topology import ETHERNET, IPOIB_HOSTS

FILES = 2000

# This script copies a large file to the server and back for as long as a large directory is being listed. Each request
# of the listing queues behind the copy. `find` makes a few requests with large replies, and `ls` makes two small
# requests for each file.
COPY_WHILE_LISTING = """
    set -euo pipefail
    cd /run/nfs-client
    (trap 'touch /run/listed' EXIT; find many -name 'file-with*' | wc -l; ls -l many/*00 | wc -l) &
    while
        dd if=/run/large of=copy bs=1M conv=fsync status=none
        cmp /run/large /srv/nfs/copy
        dd if=copy bs=1M iflag=direct status=none | cmp - /run/large
        [ ! -e /run/listed ]
    do :; done
    wait $!
    rm copy /run/listed"""


@pytest.fixture(scope="module")
def server(hosts):
    hosts.guest.run(f"""
        set -e
        /opt/nfs-server start
        head -c 20M /dev/urandom >/run/large
        mkdir /srv/nfs/many
        touch /srv/nfs/many/file-with-a-name-long-enough-to-fill-large-replies-{{1..{FILES}}}""")
    yield
    hosts.guest.run("/opt/nfs-server stop && rm /run/large")


@pytest.mark.usefixtures("server")
@pytest.mark.parametrize("client", IPOIB_HOSTS, ids=str)
def test_a_large_file_is_copied_while_a_large_directory_is_listed(hosts, client):
    mount = f"mount --mkdir -t nfs4 -o soft {ETHERNET.ipv4}:/ /run/nfs-client"
    hosts.guest.run(f"nsenter --net=/run/netns/{client} {mount}")
    try:
        assert hosts.guest.run(COPY_WHILE_LISTING).split() == [str(FILES), str(FILES // 100)]
    finally:
        hosts.guest.run("umount /run/nfs-client || umount --force --lazy /run/nfs-client")
