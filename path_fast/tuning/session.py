"""One run of the tuner: what is tried in which order, what is kept, and the report."""

import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .. import __version__
from ..engine import tuned
from ..engine.tuned import Winner
from ..kernels.cpu import library
from . import trials
from .trials import Paint, Think
from .worker import JobError, Worker

CANDIDATE_SECONDS, COMPILE_SECONDS = 60, 120
MARGIN = 0.98  # a later candidate has to take less than this share of the time, or noise would choose
GPU_PICTURES, CPU_PICTURES = 128, 2  # a pass of the Painter
REPORT_VERSION = 1


class Subject(NamedTuple):
    name: str
    config: dict[str, Any]  # its Thinker's
    tokens: int
    folder: str | None = None  # of a pipeline, if its Painter is to be tuned


class OutOfTimeError(Exception):
    pass


class Session:
    """`results` grows as it goes, and every winner is stored at once, so an interruption loses one candidate."""

    def __init__(
        self, device: torch.device, dtype: torch.dtype, seconds: float, show: Callable[[str], object], as_gpu: bool
    ) -> None:
        """`as_gpu` on a CPU runs the GPU's candidates in Triton's interpreter."""
        self.device, self.dtype, self.show, self.as_gpu = device, dtype, show, as_gpu
        self.began, self.seconds, self.is_complete = time.monotonic(), seconds, False
        self.results: list[dict[str, Any]] = []
        self._worker = Worker()

    def run(self, subjects: Sequence[Subject], batches: Sequence[int], compares: bool = True) -> None:
        thinks = [
            (subject.name, Think(subject.config, batch, subject.tokens, self.device, self.dtype))
            for subject in subjects
            for batch in batches
        ]
        paints = [(each.name, each.folder) for each in subjects if each.folder]
        with self._worker:
            try:
                if self.as_gpu:
                    self._on_gpu(thinks, paints, compares)
                else:
                    self._on_cpu(thinks, paints, compares)
            except OutOfTimeError:
                return
        self.is_complete = True

    def report(self) -> dict[str, Any]:
        return {
            "format_version": REPORT_VERSION,
            "machine": tuned.machine(self.device) | {"path_fast": __version__, "threads": torch.get_num_threads()},
            "dtype": str(self.dtype).removeprefix("torch."),
            "complete": self.is_complete,
            "seconds": round(time.monotonic() - self.began, 1),
            "results": self.results,
        }

    def _on_gpu(self, thinks: list[tuple[str, Think]], paints: list[tuple[str, str]], compares: bool) -> None:
        """Whole plans and the Painter come before the finer search, which is what a deadline should cut."""
        from .gpu_candidates import Candidates

        has_hopper = self._job("the card", CANDIDATE_SECONDS, trials.has_hopper, self.device, self.dtype)
        contests = [
            (_Contest(self, f"{name}, think", shape, trials.think), Candidates(shape, has_hopper))
            for name, shape in thinks
        ]
        for contest, candidates in contests:
            contest.enter(candidates.whole_plans())
        for name, folder in paints:
            backends = ("triton", "reference", *["cuda"] * has_hopper)
            shape = Paint(folder, GPU_PICTURES if self.device.type == "cuda" else 1, self.device, self.dtype)
            winners = ((each, _winner("paint", shape, str(self.dtype), each)) for each in backends)
            _Contest(self, f"{name}, Painter step", shape, trials.paint).enter(winners)
        for contest, candidates in contests:
            if compares:
                contest.compare()
            if contest.best is not None:
                contest.enter(candidates.variations(contest.winner))
                contest.check("the backward kernels", trials.learn, contest.winner())
                if candidates.has_hopper:
                    contest.check("FP8", trials.think, contest.winner().model_copy(update={"backend": "cuda"}), "all")

    def _on_cpu(self, thinks: list[tuple[str, Think]], paints: list[tuple[str, str]], compares: bool) -> None:
        """A process runs one instruction set: the fastest overall of those that passed every check."""
        allowed = (each for each in library.supported() if each.by_default or each.name == os.getenv(library.VARIABLE))
        built = [each.name for each in allowed if library.is_built(each)]
        built = [name for name in built if name != "portable"] or built  # it is for processors that have no other
        shapes: list[tuple[str, Any, Any]] = [
            (f"{name}, think in {precision}", shape._replace(precision=precision), trials.think)
            for name, shape in thinks
            for precision in ("fp32", "int8")
        ]
        shapes += [
            (f"{name}, Painter step", Paint(folder, CPU_PICTURES, self.device, self.dtype), trials.paint)
            for name, folder in paints
        ]
        contests, scores = [], dict.fromkeys(built, 0.0)
        for title, shape, trial in shapes:
            contests.append(contest := _Contest(self, title, shape, trial, keeps=False))
            entrants = {name: _winner("think", shape, "any", "cpu", instruction_set=name) for name in built}
            contest.enter(entrants.items())
            for name, entrant in entrants.items():
                learns = getattr(shape, "precision", None) != "fp32" or contest.check(
                    f"{name}, backward", trials.learn, entrant
                )
                scores[name] += math.log(contest.times.get(name, math.inf) if learns else math.inf)
            if scores and scores[best := min(scores, key=scores.__getitem__)] < math.inf:
                tuned.keep(self.device, entrants[best].model_copy(update={"tokens": 0, "batch": 0}))
            if getattr(shape, "precision", None) != "int8":
                contest.enter([("eager PyTorch", _winner("think", shape, "any", "reference"))])
        for contest in contests if compares else ():
            if getattr(contest.shape, "precision", None) == "fp32":
                baseline = contest.compare()
            elif isinstance(contest.shape, Think):
                contest.set_baseline(baseline)  # of the fp32 one before it

    def _job(self, about: str, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        if (left := self.began + self.seconds - time.monotonic()) <= 0:
            raise OutOfTimeError
        self.show(about)
        try:
            return self._worker.run(min(seconds, left), function, *arguments)
        except JobError:
            if time.monotonic() >= self.began + self.seconds:  # and so no fault of the candidate's
                raise OutOfTimeError from None
            raise


class _Contest:
    """The candidates for one piece of work."""

    def __init__(
        self, session: Session, title: str, shape: Any, trial: Callable[..., float], keeps: bool = True
    ) -> None:
        self.session, self.shape, self.trial, self.keeps = session, shape, trial, keeps
        self.best: Winner | None = None
        self.times: dict[str, float] = {}
        self.row: dict[str, Any] = {"work": title, "batch": shape.batch, "winner": None, "ms": None, "candidates": []}
        session.results.append(self.row)

    def winner(self) -> Winner:
        assert self.best is not None
        return self.best

    def enter(self, candidates: Iterable[tuple[str, Winner]]) -> None:
        for name, candidate in candidates:
            passed, seconds = self._run(name, CANDIDATE_SECONDS, self.trial, candidate)
            if not passed:
                continue
            self.times[name] = seconds
            if self.best is None or 1e3 * seconds < MARGIN * self.row["ms"]:
                self.best = candidate
                self.row |= {"winner": name, "choice": candidate.choice, "ms": _milliseconds(seconds)}
                self.set_baseline(self.row.get("baseline_ms"))
                if self.keeps:
                    tuned.keep(self.session.device, candidate)

    def check(self, name: str, function: Callable[..., Any], *arguments: Any) -> bool:
        return self._run(name, CANDIDATE_SECONDS, function, *arguments)[0]

    def compare(self) -> float | None:
        passed, seconds = self._run("torch.compile", COMPILE_SECONDS, trials.compiled_think)
        self.set_baseline(baseline := _milliseconds(seconds) if passed else None)
        return baseline

    def set_baseline(self, milliseconds: float | None) -> None:
        if milliseconds and self.row["ms"]:
            self.row |= {"baseline_ms": milliseconds, "speed_up": round(milliseconds / self.row["ms"], 2)}

    def _run(self, name: str, limit: float, function: Callable[..., Any], *arguments: Any) -> tuple[bool, Any]:
        about = f"{self.row['work']}, batch {self.shape.batch}: {name}"
        try:
            seconds = self.session._job(about, limit, function, self.shape, *arguments)
        except JobError as error:
            self.row["candidates"].append({"name": name, "fault": str(error)})
            return False, None
        self.row["candidates"].append({"name": name, "ms": seconds and _milliseconds(seconds)})
        return True, seconds


def _winner(work: Any, shape: Think | Paint, network: str, backend: str, **choice: str) -> Winner:
    return Winner(work=work, network=network, tokens=0, batch=shape.batch, backend=backend, choice=choice)


def _milliseconds(seconds: float) -> float:
    return float(f"{1e3 * seconds:.4g}")
