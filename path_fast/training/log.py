"""Progress on the terminal, and metrics in TensorBoard and in log.jsonl."""

import json
import re
import sys
import time
from contextlib import closing
from pathlib import Path
from types import TracebackType
from typing import Self

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar
from tqdm import tqdm

from .._files import writing
from .clock import Clock

LOG = "log.jsonl"
_LINE = re.compile(rb'{.*"total_steps": (\d+).*}\s+')
_ON_THE_BAR = ("loss", "episode_accuracy", "puzzle_accuracy", "read_alike")


class Log:
    def __init__(self, folder: Path, clock: Clock, stages: list[str]) -> None:
        self.clock, self.stages, self._latest = clock, stages, dict[str, float]()
        reached = clock.position.total_steps
        # A run that was killed may have logged steps after its checkpoint, and half a line.
        lines = (folder / LOG).read_bytes().splitlines(keepends=True) if (folder / LOG).exists() else []
        kept = (line for line in lines if (whole := _LINE.fullmatch(line)) and int(whole[1]) <= reached)
        with writing(folder / LOG) as staged:
            staged.write_bytes(b"".join(kept))
        self._file = (folder / LOG).open("a", buffering=1)
        (folder / "tensorboard").mkdir(exist_ok=True)
        # Not SummaryWriter: on a full disk its thread dies, and the next metric waits for ever.
        self._board = EventsWriter(str(folder / "tensorboard" / "events"))
        self._board.write_event(Event(step=reached + 1, session_log=SessionLog(status=SessionLog.START)))  # a purge
        self._bar = tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", leave=False, disable=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with closing(self._file), closing(self._board):
            self._bar.close()

    def forecast(self) -> None:
        stride = self.clock.stride()
        times = {name: self.clock.needed(index) / stride for index, name in enumerate(self.stages)}
        stages = ", ".join(f"{name} {_duration(seconds)}" for name, seconds in times.items() if seconds)
        shortened = f"; the budget leaves {1 / stride:.0%} of the recipe's steps" * (stride > 1)
        say(f"about {_duration(sum(times.values()))} to go ({stages}){shortened}")

    def tick(self) -> None:
        position, left = self.clock.position, self.clock.needed() / self.clock.stride()
        figures = "".join(f", {name} {value:.3g}" for name, value in self._latest.items())
        self._bar.desc = f"{self.stages[position.stage]}, step {position.step}{figures}, {_duration(left)} left"
        if not self._bar.disable:
            self._bar.update(position.seconds / (position.seconds + left) - self._bar.n)

    def write(self, metrics: dict[str, float]) -> None:
        position = self.clock.position
        stage = self.stages[position.stage]
        where = {"stage": stage, "step": position.step, "total_steps": position.total_steps}
        rounded = {name: float(f"{value:.5g}") for name, value in metrics.items()}
        print(json.dumps(where | {"seconds": round(position.seconds, 1)} | rounded), file=self._file)
        for name, value in metrics.items():
            summary = scalar(f"{stage}/{name}", value)
            self._board.write_event(Event(wall_time=time.time(), step=position.total_steps, summary=summary))
        self._board.flush()
        self._latest |= {name: metrics[name] for name in _ON_THE_BAR if name in metrics}
        self.tick()
        if self._bar.disable:  # not a terminal, so there is no bar to look at
            say(self._bar.desc)
            self._latest.clear()


def say(line: str) -> None:
    """Above the bar, if there is one."""
    tqdm.write(line, file=sys.stderr)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
