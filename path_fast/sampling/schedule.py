"""How long the Thinker thinks at each denoising step."""

import itertools
import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

_NAMES = ("standard", "efficient", "quick", "adaptive", "search")


@dataclass(frozen=True)
class Schedule:
    """`thinks[i]` supervision steps at denoising step i. Where that is 0, the Painter follows the last logits.

    With `carry`, each think goes on from the state that the one before it left; without, it starts afresh.
    `reset_every` makes a carried state start afresh too, every so many denoising steps.
    """

    thinks: tuple[int, ...]
    carry: bool = False
    reset_every: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "thinks", tuple(self.thinks))
        if not self.thinks or not all(isinstance(n, int) and n >= 0 for n in self.thinks) or self.thinks[0] == 0:
            raise ValueError(
                f"a schedule is one count of supervision steps a denoising step, the first above 0: {self}"
            )
        if self.reset_every is not None and not (self.carry and self.reset_every > 0):
            raise ValueError(f"reset_every must be above 0, and needs carry: {self}")

    @classmethod
    def standard(cls, n_sup: int = 16, steps: int = 20) -> "Schedule":
        """The paper's: a fresh think at every step."""
        return cls((n_sup,) * steps)

    @classmethod
    def efficient(cls, n_sup: int = 16, steps: int = 20) -> "Schedule":
        """The paper's cheaper one: the standard budget is heaped on the early steps, and the later half is dropped."""
        thinks, thinking = cls.heaped(n_sup, steps).thinks, max(1, steps // 2)
        return cls((*thinks[:thinking], *[0] * (steps - thinking)), carry=True)

    @classmethod
    def heaped(cls, n_sup: int = 16, steps: int = 20, peak: float = 0.1, spread: float = 0.2) -> "Schedule":
        """The standard budget under a bell curve, whose `peak` and `spread` are shares of the solve."""
        budget = sum(cls.standard(n_sup, steps).thinks)
        low = max(1, round(n_sup / 3))
        high = max(low + 1, 3 * n_sup)
        bell = [math.exp(-0.5 * ((i - peak * (steps - 1)) / (spread * steps)) ** 2) for i in range(steps)]
        weights = [low + (high - low) * height for height in bell]
        thinks = [max(1, round(weight * budget / sum(weights))) for weight in weights]
        largest_first = itertools.cycle(sorted(range(steps), key=lambda i: -thinks[i]))
        while excess := sum(thinks) - budget:
            i = next(largest_first)
            thinks[i] = max(1, thinks[i] - 1) if excess > 0 else thinks[i] + 1
        return cls(tuple(thinks), carry=True)

    @classmethod
    def quick(cls, n_sup: int = 16, steps: int = 5) -> "Schedule":
        """One think, and then only painting. It is not from the paper."""
        return cls(tuple(n_sup if step == 0 else 0 for step in range(steps)))

    @property
    def steps(self) -> int:
        return len(self.thinks)


@dataclass(frozen=True)
class Adaptive:
    """One think, in which each puzzle goes on until its own state has settled, and then `steps` of painting.

    A puzzle has settled when no token of y moves by `tolerance` (RMS, where y has RMS 1) in one supervision step.
    With `stop_after`, painting ends after so many of its steps, on the clean picture that the last of them predicts.
    """

    max_n_sup: int = 32
    steps: int = 5
    tolerance: float = 0.1
    stop_after: int | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(n, int) and n > 0 for n in (self.max_n_sup, self.steps)) or not self.tolerance >= 0:
            raise ValueError(
                f"supervision steps and denoising steps must be above 0, and the tolerance not below: {self}"
            )
        _check_stop(self)


@dataclass(frozen=True)
class Search:
    """One think, which guesses where it stalls, and then `steps` of painting. It is not from the paper.

    A puzzle ends when every token's likeliest output is above `confidence`, or after `budget` supervision steps.
    A Thinker without a dead-end head starts over after `guesses` guesses. `stop_after` is as in `Adaptive`.
    `solvable` promises a solution for the clues as they look at first sight: a tree then reads none of them again, and
    does not give up before its budget is spent.
    """

    budget: int = 320
    steps: int = 5
    guesses: int = 6
    confidence: float = 0.9
    stop_after: int | None = None
    solvable: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(n, int) and n > 0 for n in (self.budget, self.steps, self.guesses)):
            raise ValueError(f"the budget, denoising steps and guesses must be above 0: {self}")
        if not 0 < self.confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1: {self}")
        _check_stop(self)


AnySchedule = Schedule | Adaptive | Search


def _check_stop(schedule: Adaptive | Search) -> None:
    if (stop := schedule.stop_after) is not None and not (isinstance(stop, int) and 0 < stop <= schedule.steps):
        raise ValueError(f"stop_after must be one of the denoising steps, counted from 1: {schedule}")


def named(name: str, n_sup: int | None = None, steps: int | None = None, usual_n_sup: int = 16) -> AnySchedule:
    """A search's `n_sup` is its budget, by default all the supervision steps of the standard schedule."""
    if name not in _NAMES:
        raise ValueError(f"schedule must be one of {', '.join(_NAMES)}; got {name!r}")
    if n_sup is None:
        n_sup = {"adaptive": 2, "search": Schedule.standard().steps}.get(name, 1) * usual_n_sup
    make: Any = {"adaptive": Adaptive, "search": Search}.get(name) or getattr(Schedule, name)
    return make(n_sup) if steps is None else make(n_sup, steps)


class Defaults(NamedTuple):
    """What fills in whatever a call leaves open. `PaThPipeline.make_schedule` gives the rules."""

    own: str | AnySchedule | None  # the model's
    usual: str  # the device's
    n_sup: int

    def resolve(
        self, asked: str | AnySchedule | None, steps: int | None, n_sup: int | None, fixed: bool, most_steps: int
    ) -> AnySchedule:
        own, is_scaled = self.own, steps is not None or n_sup is not None
        if isinstance(own, Search) and (asked == "search" or (asked is None and not fixed)):
            asked = own if steps is None else replace(own, steps=steps, stop_after=None)
            asked, is_scaled = asked if n_sup is None else replace(asked, budget=n_sup), False
        elif asked is None and own is not None:
            is_fixed = isinstance(named(own) if isinstance(own, str) else own, Schedule)
            asked = None if (fixed and not is_fixed) or (is_scaled and not isinstance(own, str)) else own
        wanted = asked.steps if isinstance(asked, AnySchedule) else steps
        if isinstance(wanted, int) and wanted > most_steps:
            raise ValueError(f"the Painter knows at most {most_steps} denoising steps, got {wanted}")
        if isinstance(asked, AnySchedule):
            if is_scaled:
                raise ValueError("a schedule object already fixes num_inference_steps and n_sup")
            return asked
        made = named(self.usual if asked is None else asked, n_sup, steps, self.n_sup)
        if isinstance(made, Adaptive | Search) and isinstance(own, Adaptive | Search):
            is_like_own = type(made) is not type(own) and steps is None
            return replace(made, steps=own.steps, stop_after=own.stop_after) if is_like_own else made
        return made


def to_stored(schedule: Any) -> Any:
    """As `model_index.json` holds a default schedule: a name, or its fields."""
    if schedule is not None and not isinstance(checked := from_stored(schedule), str):
        return asdict(checked)
    return schedule


def from_stored(stored: Any) -> str | AnySchedule:
    if isinstance(stored, AnySchedule) or stored in _NAMES:
        return stored
    try:
        return (Schedule if "thinks" in stored else Search if "budget" in stored else Adaptive)(**stored)
    except TypeError as error:
        raise ValueError(f"{stored!r} is neither the name of a schedule nor the fields of one") from error


def joining_late(schedule: Schedule, skipped: int) -> Schedule:
    """What is left for a solve that joins late. It begins with a think, even where none was planned."""
    if not 0 <= skipped < schedule.steps:
        raise ValueError(f"a solve of {schedule.steps} steps cannot join after {skipped}")
    return replace(schedule, thinks=(schedule.thinks[skipped] or schedule.thinks[0], *schedule.thinks[skipped + 1 :]))


def null_thinks(schedule: Schedule, encoder_sees_t: bool) -> tuple[int, ...]:
    """`thinks` for the null branch of guidance. Its input is constant, so it skips thinks that would repeat."""
    if schedule.carry or encoder_sees_t:
        return schedule.thinks
    thinks, latest = [], 0
    for n_sup in schedule.thinks:
        thinks.append(0 if n_sup == latest else n_sup)
        latest = n_sup or latest
    return tuple(thinks)
