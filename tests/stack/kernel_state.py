"""Describes Linux's addresses, routes, routing rules and nftables rules, so that two histories can be compared."""

import re
from collections import Counter

from tests.support.stack.gateway import sh


def _with_names_of_vrfs(text):
    """A VRF's number depends on which others it has met. Sets are listed by those numbers, so they are sorted anew."""
    for name, table in re.findall(r"(\S+) +(\d+)", sh("ip vrf show")):
        text = re.sub(rf"(?<![0-9a-f]){table}\b|0x0*{int(table):x}\b", name, text)
        text = re.sub(rf"\b{int(table) + 1000}\b", f"detours of {name}", text)
    return re.sub(
        r"(?<=elements = \{)[^}]*|(?<=vmap \{)[^}]*",
        lambda found: ", ".join(sorted(each.strip() for each in found[0].split(","))),
        text,
    )


def kernel_state():
    """Returns the state as sorted lines, without what may differ between boots.

    That leaves out MACs, interface indexes, the `linkdown` flag, which Linux updates late, the rule that Linux adds
    with its first VRF, and the flows that have lately been reported to a partner.
    """
    addresses = sh("ip -oneline address show scope global")
    text = sh("ip route show table all; ip -6 route show table all; ip rule; ip -6 rule; nft --stateless list ruleset")
    text = _with_names_of_vrfs(re.sub(r"(timeout 10s\n)\s*elements = \{[^}]*\}", r"\1", text))
    lines = [
        *re.sub(r"(?m)^\d+:|\\.*", "", addresses).splitlines(),
        *re.sub(r"linkdown|1000:.*l3mdev.*", "", text).splitlines(),
    ]
    return sorted(" ".join(line.split()) for line in lines if line.strip() and "fe80::" not in line)


def difference(old, new):
    return [f"- {line}" for line in Counter(old) - Counter(new)] + [f"+ {line}" for line in Counter(new) - Counter(old)]
