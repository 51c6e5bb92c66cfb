"""Makes the named users' Linux accounts on the image, at boot and after a change.

appliance-users.service runs it as `python3 -m appliance.features.users.unit`. /etc is read-only, so the accounts are
records in systemd's user database.
"""

import grp
import json
import os
from contextlib import suppress
from pathlib import Path

from appliance.core import locations
from appliance.core.programs import run
from appliance.features.users.logins import DIRECTORY, FILE, Login, Logins

_RECORDS = Path("/run/userdb")
_HOMES = Path("/var/home")
_JOURNAL_GROUP = "systemd-journal"


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    (staged := path.with_name(".new")).write_text(text)
    staged.chmod(mode)
    staged.replace(path)


def _files_of(user: Login) -> tuple[Path, Path, Path, Path]:
    """Returns the user's keys, record, link to the record by number, and membership of the journal's group."""
    names = f"{user.name}.user", f"{user.user_id}.user", f"{user.name}:{_JOURNAL_GROUP}.membership"
    record, link, membership = (_RECORDS / name for name in names)
    return DIRECTORY / "keys" / user.name, record, link, membership


def _add(user: Login) -> None:
    keys, record, link, membership = _files_of(user)
    home, group = _HOMES / user.name, grp.getgrnam(locations.READING_GROUP).gr_gid
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.chown(home, user.user_id, group)
    except OSError as error:  # With a full disk, the admin must still get in.
        print(f"<4>{user.name} has no home: {error}")
    fields = {"uid": user.user_id, "gid": group, "homeDirectory": str(home), "shell": "/bin/bash"}
    _write(keys, user.authorized_keys)
    _write(record, json.dumps({"userName": user.name, "disposition": "regular", **fields}))
    _write(membership, "{}")
    with suppress(FileExistsError):
        link.symlink_to(record.name)


def _sshd_config(logins: Logins) -> str:
    observers = ",".join(each.name for each in logins.users if not each.is_admin)
    lines = ["PermitRootLogin no"] * (not logins.admits_root)
    lines += [f"Match User {observers}", "\tDisableForwarding yes"] if observers else []
    return "".join(f"{line}\n" for line in lines)


def main() -> None:
    old, new = Logins.in_force(), Logins.load(locations.CONFIG_FILE.with_name(FILE))
    roles = {each.name: each.is_admin for each in new.users}
    for file in (file for each in old.users if each.name not in roles for file in _files_of(each)):
        file.unlink(missing_ok=True)
    for user in new.users:
        _add(user)
    admins = (each for each in new.users if each.is_admin)
    _write(DIRECTORY / "sudoers/admins", "".join(f"#{x.user_id} ALL=(ALL:ALL) NOPASSWD: ALL\n" for x in admins), 0o440)
    _write(DIRECTORY / "sshd.conf", _sshd_config(new))
    if gone := [x.user_id for x in old.users if x.name not in roles or (x.is_admin and not roles[x.name])]:
        # The delay lets the command that has made the change say so, even if it ends its own login.
        timer = "--on-active=3", "--timer-property=AccuracySec=100ms", "--property=SuccessExitStatus=1"
        run("systemd-run", "--no-block", *timer, "pkill", "--signal", "KILL", "--uid", ",".join(map(str, gone)))
    _write(DIRECTORY / FILE, str(new))


if __name__ == "__main__":
    main()
