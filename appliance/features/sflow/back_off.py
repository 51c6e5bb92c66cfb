"""Chooses the sampling rate. Losing samples would hide the busiest traffic, so fewer are taken instead."""

from appliance.features.sflow.config import MAX_SAMPLING

MAX_SAMPLES_A_SECOND = 10_000
_CALM_SECONDS = 5.0


class BackOff:
    def __init__(self, wanted: int, now: float) -> None:
        self.rate = self._wanted = wanted
        self._last = self._busy_at = now

    def on_taken(self, samples: int, lost: int, now: float) -> None:
        """Raises the rate at once to what the traffic needs, and halves it again after some calm seconds."""
        load = (samples + lost) / max(now - self._last, 0.1) / MAX_SAMPLES_A_SECOND
        self._last = now
        if lost or load > 1:
            self.rate = min(self.rate << max(int(load).bit_length(), 1), MAX_SAMPLING)
        if lost or load > 0.25:
            self._busy_at = now
        elif now - self._busy_at >= _CALM_SECONDS:
            self.rate, self._busy_at = max(self.rate // 2, self._wanted), now
