"""App. J of the paper: wrong digits are put into a solution, which is noised and handed to the model to finish."""

import itertools
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tasks.sudoku import Sudoku
from .subject import Row, Subject, TestSet, interval

KINDS = ("local", "global")
_POINTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # of sampling


def unfit(subject: Subject) -> str | None:
    task = subject.task
    if not isinstance(task, Sudoku) or task.canvas is not None:
        return "it needs Sudoku, without a canvas"
    return "it needs puzzles with one solution" if task.puzzles == "sparse" or task.masked else None


def with_mistakes(grids: Tensor, regions: Tensor, kind: str, count: int, generator: torch.Generator) -> Tensor:
    """The solutions of (n, 2, cells) grids, with wrong digits in `count` blanks, or in all that allow one.

    A local mistake repeats a clue of its row, column or box. A global one repeats none, so only reasoning shows it.
    """
    (puzzles, solutions), digits = grids.unbind(1), int(regions.max()) + 2
    peers = (regions[:, :, None] == regions[:, None]).any(0).float()
    among_clues = peers @ F.one_hot(puzzles, digits).float() > 0  # (n, cells, digits)
    allowed = (among_clues == (kind == "local")) & (F.one_hot(solutions, digits) == 0) & (puzzles == 0)[:, :, None]
    wrong = (allowed * (1 + torch.rand(allowed.shape, generator=generator)))[:, :, 1:].argmax(2) + 1
    possible = allowed[:, :, 1:].any(2)
    ranks = torch.rand(puzzles.shape, generator=generator).masked_fill(~possible, 2).argsort(1).argsort(1)
    return torch.where(possible & (ranks < count), wrong, solutions)


def recovery(subject: Subject, test_set: TestSet) -> Iterator[Row]:
    task, batches = subject.task, test_set.batches()
    assert isinstance(task, Sudoku)
    grids = task.exam_grids(subject.data, "test")[1][torch.cat(batches)]
    font, read, solutions = task.font(subject.data, "test"), task.reader(), grids[:, 1]
    counts = [2**power for power in range(int((grids[:, 0] == 0).sum(1).max()).bit_length())]
    for kind, count in itertools.product(KINDS, counts):
        generator = torch.Generator().manual_seed(test_set.seed)
        drafts = with_mistakes(grids, task.regions(), kind, count, generator)
        glyphs, spoilt = torch.randint(2**31, drafts.shape, generator=generator), drafts != solutions
        for skipped in sorted({int(point * subject.steps) for point in _POINTS}):
            painted = (subject.solve(test_set, n, draft=(font.draw(drafts[n], glyphs[n]), skipped)) for n in batches)
            answers = torch.cat([*map(read, painted)])
            yield {
                "kind": kind,
                "mistakes": count,
                "mistakes_made": round(spoilt.sum(1).double().mean().item(), 2),
                "sampled": skipped / subject.steps,
                "restored": interval((spoilt & (answers == solutions)).sum(1) / spoilt.sum(1)),
                "kept": interval((spoilt & (answers == drafts)).sum(1) / spoilt.sum(1)),
                "solved": interval((answers == solutions).all(1)[spoilt.any(1)]),
            }
