"""Saying how long some work will take, as soon as its first pieces have shown it."""

import statistics
import time

from edm_train.console import note

TIMED_PIECES = 5
PATIENCE_SECONDS = 15
LONG_SECONDS = 3_600


class DurationNote:
    """`units` of work lie ahead. `advice` is added if they will take an hour or more."""

    def __init__(self, work: str, units: float, advice: str = "") -> None:
        self.work, self.units, self.advice = work, units, advice
        self.started = self.last = time.monotonic()
        self.rates: list[float] = []
        self.is_said = False

    def advance(self, units: int) -> None:
        if self.is_said or not units:
            return
        before, self.last = self.last, time.monotonic()
        self.rates.append((self.last - before) / units)
        self.units -= units
        # Slow pieces are not waited for, but the first one warms up and never decides alone.
        is_slow = len(self.rates) > 1 and self.last - self.started > PATIENCE_SECONDS
        if is_slow or len(self.rates) == TIMED_PIECES:
            seconds = statistics.median(self.rates[1:]) * self.units
            advice = self.advice if seconds >= LONG_SECONDS else ""
            note(f"{self.work} will take {in_words(seconds)}. {advice}".strip())
            self.is_said = True


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {round(seconds / length):,} {unit}"
    return "about a minute" if seconds >= 45 else "under a minute"
