"""App. K and Fig. 9 of the paper: a linear probe reads a grid from the Thinker's state at every recursion."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..reference import State, Thinker, ThinkerOutput
from ..sampling.thinking import stepwise
from ..tasks.sudoku import Sudoku
from .subject import Row, Subject, TestSet, interval

_MOST_EXAMPLES = 100_000  # tokens of y that the probe is fitted to
_WEIGHT_DECAY = 1e-4


def unfit(subject: Subject) -> str | None:
    task = subject.task
    if not isinstance(task, Sudoku) or task.canvas is not None or subject.pipe.steering.config.grid != task.side:
        return "it needs Sudoku with a token on each cell"
    return None


def probe(subject: Subject, test_set: TestSet) -> Iterator[Row]:
    """A row for each think. The probe is fitted on training puzzles, and its labels are the model's own pictures."""
    task, thinker = subject.task, subject.pipe.thinker
    assert isinstance(task, Sudoku)
    read, grids = task.reader(), task.exam_grids(subject.data, "test")[1]
    linear = fit(*_examples(subject, test_set._replace(exam=task.exam(subject.data, "train")), read), task.side)
    readings: list[Tensor] = []  # of a batch's thinks: (rows, recursions, cells)

    def think(c: Tensor, state: State | None, n_sup: int) -> ThinkerOutput:
        digits = []
        for latest in recursions(thinker, c, state or thinker.initial_state(c), n_sup):
            digits.append(linear(latest.y.float()).argmax(2) + 1)
        readings.append(torch.stack(digits, dim=1).cpu())
        return ThinkerOutput(thinker.lm_head(latest.y), latest, n_sup)

    def mark(numbers: Tensor) -> list[tuple[Tensor, Tensor]]:
        readings.clear()
        painted, blank = read(subject.solve(test_set, numbers, think=think)), grids[numbers, :1] == 0
        right = [((each == painted[:, None]) & blank).sum(2) / blank.sum(2) for each in readings]
        broken = [[task.scores(grids[numbers], one)["violations"] for one in each.unbind(1)] for each in readings]
        return [(shares, torch.stack(counts, dim=1)) for shares, counts in zip(right, broken, strict=True)]

    steps, a_step = [step for step, n in enumerate(subject.schedule.thinks) if n], thinker.h_cycles * thinker.l_cycles
    for step, *parts in zip(steps, *map(mark, test_set.batches()), strict=True):
        right, broken = map(torch.cat, zip(*parts, strict=True))
        rise, setback = broken.amax(1) - broken[:, 0], (broken - broken.cummin(1).values).amax(1)
        yield {
            "step": step,
            "sampled": step / subject.steps,
            "y_accuracy": _means(right[:, a_step - 1 :: a_step]),
            "z_accuracy": _means(right),
            "z_violations": _means(broken),
            "rethink_rate": interval(rise > 0),
            "rethink_magnitude": interval(rise[rise > 0]),
            # A fresh state starts out so bad that it can hardly get worse. These compare with the best so far.
            "setback_rate": interval(setback > 0),
            "setback_magnitude": interval(setback[setback > 0]),
        }


def recursions(thinker: Thinker, c: Tensor, state: State, n_sup: int) -> Iterator[State]:
    """Each new z, with the y that it would give if the round ended there. The fused kernels cannot stop this often."""
    (y, z), places = state, thinker.places(c)
    for _ in range(n_sup * thinker.h_cycles):
        for _ in range(thinker.l_cycles):
            z = thinker.L_level(z, y + c, places)
            yield (latest := State((thinker.H_level or thinker.L_level)(y, z, places), z))
        y = latest.y


@torch.enable_grad()
def fit(vectors: Tensor, digits: Tensor, classes: int) -> nn.Linear:
    """Logistic regression. A digit of 0 is a cell without ink, and is left out."""
    linear = nn.Linear(vectors.shape[1], classes, device=vectors.device)
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(linear(vectors), digits - 1, ignore_index=-1, reduction="sum") / len(digits)
        (value := value + _WEIGHT_DECAY * linear.weight.square().sum()).backward()
        return value

    optimizer.step(loss)
    return linear.requires_grad_(False)


def _examples(subject: Subject, test_set: TestSet, read: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Tokens of y after each supervision step, and the digit that was painted on each one's cell in the end."""
    batches, vectors, digits = test_set.batches(), [], []
    share = _MOST_EXAMPLES / (sum(map(len, batches)) * sum(subject.schedule.thinks))
    places: list[Tensor] = []

    def keep(thought: ThinkerOutput) -> None:
        y = thought.state.y
        places.append((torch.rand(y.shape[:2]).flatten() < share / y.shape[1]).nonzero()[:, 0])
        vectors.append(y.flatten(0, 1)[places[-1]].float())

    for numbers in batches:
        painted = read(subject.solve(test_set, numbers, think=stepwise(subject.pipe.thinker, keep)))
        digits.append(painted.flatten()[torch.cat(places)])
        places.clear()
    return torch.cat(vectors), torch.cat(digits).to(vectors[0].device)


def _means(values: Tensor) -> list[float]:
    return [round(mean, 4) for mean in values.double().nanmean(0).tolist()]
