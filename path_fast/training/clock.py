"""How long the rest of a run will take, and how it is fitted into a budget."""

import math
import time
from dataclasses import dataclass

from ..store.record import Position, RunError

_LEAST_SHARE = 0.005  # of the steps
_RESERVE = 12  # seconds, for starting Python, the last exam and the last save


@dataclass
class Segment:
    """The steps of a stage from `start` to `end`, which all cost about the same."""

    stage: int
    start: float
    end: float
    step_seconds: float
    haste: float = 1  # the stage's. One that may end early gives up that time before an earlier stage is shortened


class Clock:
    def __init__(self, position: Position, minutes: float | None, began: float | None = None) -> None:
        self.position, self.minutes = position, minutes
        self.segments: list[Segment] = []
        self._origin = (began or time.perf_counter()) - position.seconds

    def read(self) -> float:
        """Seconds since the run began, not counting the times when it stood still."""
        return time.perf_counter() - self._origin

    def needed(self, stage: int | None = None) -> float:
        """Seconds for the steps that remain, of one stage or of all, if none were dropped."""
        return sum(s.step_seconds * self._steps_left(s) for s in self.segments if stage in (None, s.stage))

    def stride(self, spared: float = 0) -> float:
        """How many of the recipe's steps each update has to stand for, if later stages give up `spared` seconds."""
        if self.minutes is None:
            return self.position.haste
        seconds = 60 * self.minutes
        left = seconds - min(_RESERVE, seconds / 10) - self.position.seconds
        return max(self.position.haste, (self.needed() - spared) / max(1e-3, left))

    def check_budget(self) -> None:
        """Before a new run. One that has come some way may always finish."""
        if self.position.total_steps == 0 and self.stride() * _LEAST_SHARE > 1:
            whole, least = ((self.position.seconds + share * self.needed()) / 60 for share in (1, 2 * _LEAST_SHARE))
            raise RunError(
                f"--minutes {self.minutes:g} leaves under {_LEAST_SHARE:.1%} of the recipe's steps, which take about "
                f"{whole:,.0f} minutes here. Give at least {math.ceil(10 * least) / 10:g}, or take a smaller recipe"
            )

    def advance(self, step_seconds: float, now: float) -> None:
        """Schedules follow `covered`, so under a budget they still run to their end, only faster."""
        position = self.position
        current = next(segment for segment in self.segments if self._steps_left(segment))
        # The cap keeps one slow step, such as the one that compiles, from cutting the run short.
        current.step_seconds += 0.05 * (min(step_seconds, 3 * current.step_seconds) - current.step_seconds)
        later = (segment for segment in self.segments if segment.stage > position.stage)
        position.covered += self.stride(sum(s.step_seconds * self._steps_left(s) * (1 - 1 / s.haste) for s in later))
        position.step, position.total_steps, position.seconds = position.step + 1, position.total_steps + 1, now

    def _steps_left(self, segment: Segment) -> float:
        if segment.stage != self.position.stage:
            return (segment.end - segment.start) * (segment.stage > self.position.stage)
        return max(0, segment.end - max(segment.start, self.position.covered))
