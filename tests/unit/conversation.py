"""Connects our SA state machine to a simulated subnet administrator, on a simulated clock."""

from collections import Counter
from itertools import count

from appliance.fabric.sa.events import (
    PromptHosts,
    SendToSa,
)
from appliance.fabric.sa.notices import Notice
from appliance.fabric.sa.subnet import Subnet
from appliance.fabric.sa.window import PortRequests, Window
from tests.support.daemon.fabric import PORT, Administrator


class Conversation:
    def __init__(self, port=PORT):
        self.sa = Administrator()
        self.counters = Counter()
        self.subnet = Subnet(port, 0xFFFF, count(2**32 - 2), Window(PortRequests(), "ib0", None), self.counters)
        self.now = 0.0
        self.sent = []
        self.prompted = []  # This holds the time and the port's GID for each prompt.

    def run(self, seconds=0.0):
        """Advances the clock, and returns the events that the state machine has reported to the link."""
        end, told = self.now + seconds, []
        while True:
            while self.subnet.events:
                event = self.subnet.events.popleft()
                if isinstance(event, PromptHosts):
                    self.prompted += [(self.now, each) for each in event.gids]
                    continue
                if not isinstance(event, SendToSa):
                    told.append(event)
                    continue
                self.sent.append((self.now, event.mad))
                if answer := self.sa.answer(event.mad):
                    self.subnet.on_mad(answer, self.now)
            if self.subnet.deadline is None or self.subnet.deadline > end:
                self.now = end
                return told
            self.now = max(self.now, self.subnet.deadline)
            self.subnet.on_timer(self.now)

    def notice(self, trap, about, seconds=0.0):
        self.subnet.on_notice(Notice(trap=trap, gid=about), self.now)
        return self.run(seconds)

    def register(self, seconds=0.0):
        self.subnet.register(self.now)
        return self.run(seconds)
