"""A game of Marupeke against the equilibrium reasoner."""

import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from .._shipped import ASSETS
from ..engine.breadth import Convergence
from ..interop import TRM
from ..tasks.symbols.marupeke._generator import Grade, generate
from ..tasks.symbols.marupeke._rules import BLACK, EMPTY, MARK_O, MARK_X, triples

SIDE, CELL = 8, 54  # cells, and pixels of each
FRAME_SECONDS, MOST_FRAMES = 0.08, 40
_CLUE, _MARKS = (30, 30, 30), {MARK_O: (0, 90, 220), MARK_X: (215, 60, 30)}


class Game(NamedTuple):
    puzzle: Tensor  # (SIDE²,) tokens
    marks: Tensor  # the same, with the visitor's

    @classmethod
    def new(cls, grade: Grade, seed: int) -> "Game":
        puzzle = generate(1, SIDE, [grade], seed)[0, 0].flatten()
        return cls(puzzle, puzzle)

    def tapped(self, x: int, y: int) -> "Game":
        """An open cell goes from empty to O, to X, and back."""
        cell, marks = min(max(y // CELL, 0), SIDE - 1) * SIDE + min(max(x // CELL, 0), SIDE - 1), self.marks.clone()
        if self.puzzle[cell] == EMPTY:
            marks[cell] = {EMPTY: MARK_O, MARK_O: MARK_X, MARK_X: EMPTY}[int(marks[cell])]
        return self._replace(marks=marks)

    def verdict(self, marks: Tensor) -> str:
        lines, left = int(triples(marks.view(1, SIDE, SIDE))), int((marks == EMPTY).sum())
        if lines:
            return f"three equal marks stand in a line{f', {lines} times' * (lines > 1)}"
        return f"{left} cells are open" if left else "solved"

    def drawn(self, belief: Tensor) -> Image.Image:
        """`belief` is (cells, tokens). A mark is as strong as it is likely."""
        board = Image.new("RGB", (SIDE * CELL,) * 2, "white")
        pen = ImageDraw.Draw(board, "RGBA")
        for cell, (given, odds) in enumerate(zip(self.puzzle.tolist(), belief.tolist(), strict=True)):
            left, top = cell % SIDE * CELL, cell // SIDE * CELL
            pen.rectangle((left, top, left + CELL, top + CELL), "black" if given == BLACK else None, "grey")
            a, b, c, d = left + 12, top + 12, left + CELL - 12, top + CELL - 12
            o, x = (
                (*_MARKS[m], round(255 * odds[m])) if given == EMPTY else (*_CLUE, 255 * (given == m)) for m in _MARKS
            )
            pen.ellipse((a, b, c, d), outline=o, width=5)
            pen.line((a, b, c, d), x, 5)
            pen.line((a, d, c, b), x, 5)
        return board

    def own_board(self) -> Image.Image:
        return self.drawn(torch.eye(MARK_X + 1)[self.marks])


class Opponent:
    def __init__(self, device: torch.device) -> None:
        self.model, self.device = TRM.load(ASSETS / "marupeke-mini").to(device), device

    def play(self, game: Game, depth: int, breadth: int) -> Iterator[tuple[Image.Image, str]]:
        """It shows the start that has converged best so far. The rules only give the verdict."""
        convergence, every = Convergence(), -(-depth // MOST_FRAMES)
        thoughts = itertools.islice(self.model.deepen(game.puzzle[None].to(self.device), breadth), depth)
        for step, out in enumerate(thoughts, 1):
            convergence.see(out.logits)
            if step % every and step < depth:
                continue
            logits = convergence.starts(out.logits, breadth).best()[0].float().cpu()
            marks = torch.where(game.puzzle == EMPTY, logits[:, MARK_O:].argmax(1) + MARK_O, game.puzzle)
            stage = f"After {depth} steps from {breadth} starts" if step == depth else f"Step {step} of {depth}"
            yield game.drawn(logits.softmax(1)), f"{stage}: {game.verdict(marks)}."
            time.sleep(FRAME_SECONDS)
