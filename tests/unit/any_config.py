"""Generates valid configs in many YAML styles, for set-mtu, set-mode and takeover to change."""

HOSTS = ["198.51.100.7", "198.51.100.8-11", "192.0.2.9", "10.0.0.0/8", "2001:db8:b::7", "0x0002c90300a1b2c3"]


def some_config(random):
    """Returns a config whose keys are in a random order and style, and which shares some values through anchors."""

    def some(*entries):
        return dict(random.sample(entries, random.randint(0, len(entries))))

    def mtu():
        return "mtu", random.choice([1400, 1500])

    def addresses(*given):
        return {"addresses": list(given[: random.randint(2, 3)])}

    config = {
        "version": 1,
        "ethernet": {
            "eth0": {"port": "eno1"} | addresses("192.0.2.1/24", "192.0.2.2/24", "2001:db8:e::1/64") | some(mtu()),
            "eth1": {"port": "eno2"} | some(mtu()),
        },
        "infiniband": {
            "ib0": addresses("198.51.100.1/24", "198.51.100.2/24", "2001:db8:b::1/64") | {"pkey": 1} | some(mtu()),
            "ib1": {"pkey": 2} | some(mtu(), ("mode", "ud")),
            "ib2": some(mtu()),
        },
        "bridges": {
            "br0": {"links": ["eth1", "ib1"]} | addresses("203.0.113.1/24", "203.0.113.2/24", "2001:db8::1/64")
        },
    }
    rules = [{"match": host} | (some(mtu(), ("mss", "off")) or dict([mtu()])) for host in random.sample(HOSTS, 6)]
    routes = [
        {"to": to, "link": random.choice(["eth0", "ib2", "br0"])} | some(mtu())
        for to in random.sample(
            ["10.1.0.0/16", "10.2.0.0/16", "2001:db8:a::/48", "2001:db8:f::/48", "default", "0::/0"], 3
        )
    ]
    groups = [{"id": n, "addresses": f"192.0.2.10{n}"} | some(("standby", "on")) for n in (1, 2, 3)]
    config |= some(("routes", routes), ("redundancy", random.choice([groups, groups[0]])))
    config |= random.choice([{}, *({"peers": rules[:size]} for size in (0, 1, 2, 6, 6, 6))])
    return Writer(random).write(config, "\n", False).lstrip(" \n") + random.choice(["", "\n", "\n# the end\n"])


class Writer:
    def __init__(self, random):
        self._random = random
        self._sharing = random.choice([0, 0.3, 0.8])
        self._anchors = {}  # This maps each scalar value to its anchor.
        self._templates = []  # This lists the anchors of mappings, each with the mapping's keys.

    def write(self, value, new_line, is_flow):
        """Returns the value as the YAML text that follows a key's colon or a list's dash."""
        random = self._random
        if not isinstance(value, dict | list):
            return f" {self._scalar(value)}"
        is_flow = is_flow or not value or random.random() < 0.3
        anchor, inner = "", new_line + "  "
        if isinstance(value, list):
            new_line = random.choice([new_line, new_line[:-2]])
            inner = new_line + "  "
            items = [self.write(each, inner, is_flow) for each in value]
            parts = (
                items if is_flow else [f"- {each.lstrip()}" if each.startswith(inner) else f"-{each}" for each in items]
            )
        else:
            parts = self._merge(value)
            shuffled = random.sample([*value], len(value))
            parts += [f"{key}:{self.write(value[key], inner, is_flow)}" for key in shuffled]
            if random.random() < self._sharing / 2 and inheritable(value):
                anchor = f" &t{len(self._templates)}"
                self._templates.append((anchor[2:], {*value, inheritable(value)}))
        if is_flow:
            comma = random.choice([", ", ",", f",{inner}", f" , # a, b{inner}"])
            written = comma.join(part.strip() for part in parts) + (random.choice(["", "", " ,"]) if parts else "")
            return f"{anchor} [{written}]" if isinstance(value, list) else f"{anchor} {{{written}}}"
        return anchor + "".join(random.choice(["", "", "", "  # - c", "\n", "\n# d"]) + new_line + p for p in parts)

    def _merge(self, mapping):
        usable = [name for name, keys in self._templates if keys <= {*mapping, inheritable(mapping)}]
        return [f"<<: *{self._random.choice(usable)}"] if usable and self._random.random() < self._sharing else []

    def _scalar(self, value):
        if value in {1400, 1500, "on"} and self._random.random() < self._sharing / 2:
            if value in self._anchors:
                return f"*{self._anchors[value]} "
            self._anchors[value] = f"v{value}"
            return f"&v{value} {value}"
        return self._random.choice([str(value), str(value), f'"{value}"', f"'{value}'"])


def inheritable(mapping):
    """Returns a key that the mapping may leave out and inherit through a merge key, or None."""
    return "standby" if "id" in mapping else "mtu" if {*mapping} & {"match", "port", "pkey", "to", "mtu"} else None
