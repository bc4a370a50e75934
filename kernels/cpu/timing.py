"""The time and the arithmetic of each fused stage. Nothing is kept unless somebody is recording."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

WAITING = "waiting and set-up"


class Recording:
    def __init__(self) -> None:
        self.calls = Counter[str]()
        self.seconds, self.flops = defaultdict[str, float](float), defaultdict[str, float](float)

    def add(self, seconds: float, booked: Mapping[str, float], flops: Mapping[str, float]) -> None:
        """One call of the library. If it has several stages, `booked` is each one's mean time on a thread."""
        if len(flops) == 1:
            times = dict.fromkeys(flops, seconds)
        else:
            times = {stage: time for stage, time in booked.items() if time} | {WAITING: seconds - sum(booked.values())}
        for stage, time in times.items():
            self.calls[stage] += 1
            self.seconds[stage] += time
            self.flops[stage] += flops.get(stage, 0)


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)
current = _recording.get


@contextmanager
def recording() -> Iterator[Recording]:
    token = _recording.set(started := Recording())
    try:
        yield started
    finally:
        _recording.reset(token)
