"""Lichess puzzles: mark the two squares of the best move. The easier ones are trained on, the harder ones tested."""

import functools
import importlib.util
import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from .._table import read_columns
from ..data import Data, DataError, from_hub
from ..dice import Dice
from ..protocol import Exam, Examples, Split, SymbolTask

HUB, FILE, COLUMNS = "Lichess/chess-puzzles", "lichess_db_puzzle.csv", ("FEN", "Moves", "Rating")
PIECES = " PNBRQKpnbrqk"  # by token. Capitals are the side to move, which always plays up the board.
_SYNTHETIC = 16


class ChessPuzzles(SymbolTask):
    kind: str = "chess-puzzles"
    rows: PositiveInt = 700_000  # so many are read from the top of the table, and then sorted by rating
    test_share: Annotated[float, Field(gt=0, lt=1)] = 1 / 7

    @property
    def tokens(self) -> int:
        return 64

    @property
    def vocabulary(self) -> int:
        return len(PIECES)

    @property
    def outputs(self) -> int:
        return 2

    def decode(self, logits: Tensor) -> Tensor:
        """The two likeliest squares."""
        odds = logits[..., 1] - logits[..., 0]
        return torch.zeros_like(odds, dtype=torch.int64).scatter(-1, odds.topk(2).indices, 1)

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        pool = self._pool(data, "train")[1].to(device)
        return lambda dice: Examples(*pool[dice.below(len(pool))].long().unbind(1))

    def exam(self, data: Data, split: Split) -> Exam:
        name, puzzles = self._pool(data, split)
        puzzles = puzzles[torch.randperm(len(puzzles), generator=torch.Generator().manual_seed(0))]  # for --limit

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            (boards, moves), marked = puzzles[numbers].unbind(1), answers.cpu() == 1
            own = (marked & (boards > 0) & (boards <= PIECES.index("K"))).sum(1)
            return {
                "puzzle_accuracy": (marked == moves).all(1),
                "cell_accuracy": (marked & (moves == 1)).sum(1) / 2,
                "violations": (own != 1).long(),  # a move leaves one of the mover's squares, and lands on another kind
            }

        return Exam(name, len(puzzles), lambda number: puzzles[number, 0].long(), mark)

    def _pool(self, data: Data, split: Split) -> tuple[str, Tensor]:
        name, puzzles = _by_rating(data, self.rows)
        if not 0 < (easier := round(len(puzzles) * (1 - self.test_share))) < len(puzzles):
            raise DataError(f"{name}: {len(puzzles)} puzzles are too few to split")
        return f"{name} ({split})", puzzles[easier:] if split == "test" else puzzles[:easier]


@functools.lru_cache(1)
def _by_rating(data: Data, count: int) -> tuple[str, Tensor]:
    """The source's name, and (n, 2, 64) boards and moves."""
    if data.synthetic:
        return "made-up captures", torch.tensor([_capture(random.Random(seed)) for seed in range(_SYNTHETIC)]).byte()
    if importlib.util.find_spec("chess") is None:
        raise DataError("reading chess puzzles takes `pip install chess`")
    rows: Iterable[Sequence[str]]
    if data.folder is None:
        name, rows = HUB, ([row[name] for name in COLUMNS] for row in from_hub(HUB, f"train[:{count}]"))
    else:
        name, rows = FILE, read_columns(data.folder / "lichess" / FILE, COLUMNS)
    rated = []
    for number, (position, moves, rating) in enumerate(itertools.islice(rows, count), 1):
        try:
            rated.append((float(rating), number, encode(position, moves)))
        except ValueError as error:
            raise DataError(f"{name}: puzzle {number}: {error}") from None
    if not rated:
        raise DataError(f"{name}: no puzzles")
    cells = bytearray().join(puzzle for *_, puzzle in sorted(rated))
    return name, torch.frombuffer(cells, dtype=torch.uint8).view(-1, 2, 64)


def encode(position: str, moves: str) -> bytes:
    """64 tokens and 64 scores, from a1. Lichess gives the position before the opponent's move, which comes first."""
    import chess

    if len(played := moves.split()) < 2:
        raise ValueError(f"expected the opponent's move and the answer, got {moves!r}")
    board = chess.Board(position)
    board.push_uci(played[0])
    move, flip = board.parse_uci(played[1]), 0 if board.turn == chess.WHITE else 56
    tokens, scores = bytearray(64), bytearray(64)
    for square, piece in board.piece_map().items():
        tokens[square ^ flip] = piece.piece_type + 6 * (piece.color != board.turn)
    scores[move.from_square ^ flip] = scores[move.to_square ^ flip] = 1
    return bytes(tokens + scores)


def _capture(rng: random.Random) -> list[list[int]]:
    """A rook takes a queen on its rank."""
    rook, queen = (8 * rank + file for rank in [rng.randrange(8)] for file in rng.sample(range(8), 2))
    pieces = {rook: "R", queen: "q"}
    return [[PIECES.index(pieces.get(square, " ")) for square in range(64)], [square in pieces for square in range(64)]]
