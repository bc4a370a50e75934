"""An encoder for puzzles that are grids of symbols. It is not from the paper."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import truncated_normal
from .draft import DraftReader
from .groups import REGION_STEP

_CERTAIN = 1e3  # in logits
_SHIFTS = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))

Classify = Callable[[Tensor], Tensor]  # stands in for `CodeEncoder.classify`


class CodeEncoder(nn.Module):
    """Reads each cell by itself as one of `codes` codes, or as blank, and gives that code's embedding as its token.

    Code k means what the Thinker's output k does, and the blank comes last. It never sees the timestep,
    and x_t only with a `draft_width`.
    If there are several `grounds` for a code to stand on, such as colours, it reads those too. Each of the first
    `regions` of them is a region, for a Thinker with groups and so many `heads`.
    The cells of the `margin` have the last code, whatever they show.
    """

    positions = timestep_mlp = None

    def __init__(
        self,
        image_channels: int,
        image_size: int,
        hidden_size: int,
        grid: int,
        widths: tuple[int, ...],
        codes: int,
        grounds: int = 1,
        regions: int = 0,
        heads: int = 1,
        margin: Sequence[int] = (),
        draft_width: int = 0,
    ) -> None:
        super().__init__()
        side = image_size // grid >> len(widths) - 1
        if image_size % grid or side == 0:
            raise ValueError(f"{image_size} pixels do not make {grid} cells that {len(widths)} layers can halve")
        self.grid, self.length, self.codes, self.regions, self.heads = grid, grid**2, codes, regions, heads
        self.margin = list(margin)
        self.first = nn.Conv2d(image_channels, widths[0], 5, padding=2)
        self.later = nn.ModuleList(nn.Conv2d(i, o, 3, padding=1) for i, o in itertools.pairwise(widths))
        self.hidden = nn.Linear(widths[-1] * side**2, 2 * widths[-1])
        self.head = nn.Linear(2 * widths[-1], codes + 1 + grounds * (grounds > 1))
        self.embedding = nn.Parameter(truncated_normal(codes + 1, hidden_size, std=1.0))
        self.ground_embedding = nn.Parameter(torch.zeros(grounds, hidden_size)) if grounds > 1 else None
        pixels, self.sees_x_t = image_channels * (image_size // grid) ** 2, draft_width > 0
        self.draft = DraftReader(pixels, draft_width, codes) if draft_width else None

    def forward(self, puzzle: Tensor, x_t: Tensor | None, t: Tensor, classify: Classify | None = None) -> Tensor:
        """Without `x_t` it is the puzzle's part alone, which serves a whole solve."""
        logits, grounds = self._parted((classify or self.classify)(self._cells(puzzle)))
        tokens = self._on(grounds, logits.softmax(2) @ self.embedding)
        return tokens if x_t is None else self.with_draft(tokens, x_t)

    def with_draft(self, tokens: Tensor, x_t: Tensor) -> Tensor:
        if self.draft is None:
            return tokens
        weights = self.draft(self._cells(x_t).flatten(1)).unflatten(0, (-1, self.length))
        return tokens + weights @ self.embedding[: self.codes]

    def embed(self, codes: Tensor, grounds: Tensor) -> Tensor:
        """Both are (..., tokens) numbers."""
        return self._on(grounds, F.embedding(codes.to(self.embedding.device), self.embedding))

    def _on(self, grounds: Tensor, tokens: Tensor) -> Tensor:
        if self.ground_embedding is not None:
            tokens = tokens + F.embedding(grounds, self.ground_embedding)
        if not self.regions:
            return tokens
        region = (REGION_STEP * (grounds + 1) * (grounds < self.regions)).to(tokens.dtype)
        width = tokens.shape[-1]
        is_first = torch.arange(width, device=tokens.device) % (width // self.heads) == 0  # all heads stay alike
        return torch.where(is_first, region[..., None], tokens)

    def read(self, puzzle: Tensor, classify: Classify | None = None) -> tuple[Tensor, Tensor]:
        """(batch, channels, size, size) to logits, (batch, tokens, codes + 1), and grounds, (batch, tokens).

        They are averaged over each cell as it is and moved by a pixel each way. Equal cells are read as one.
        """
        cells = self._cells(puzzle)
        weights = torch.rand(cells.shape[1:].numel(), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        keys, copies = (cells.flatten(1).cpu().double() @ weights).unique(return_inverse=True)
        distinct = cells[copies.new_empty(len(keys)).scatter_(0, copies, torch.arange(len(cells)))]
        padded, side = F.pad(distinct, (1, 1, 1, 1), mode="replicate"), cells.shape[-1]
        moved = torch.cat([padded.narrow(2, 1 + down, side).narrow(3, 1 + right, side) for down, right in _SHIFTS])
        each = (classify or self.classify)(moved).unflatten(0, (len(_SHIFTS), -1))
        # `mean` would add them in an order that depends on a cell's place in the batch.
        return self._parted((functools.reduce(torch.add, each.unbind()) / len(_SHIFTS))[copies])

    def classify(self, cells: Tensor) -> Tensor:
        """The logits of the codes, and then of the grounds."""
        h = self.first(cells.contiguous(memory_format=torch.channels_last))
        for conv in self.later:
            h = conv(F.relu(F.max_pool2d(h, 2)))
        return self.head(F.relu(self.hidden(F.relu(h).flatten(1))))

    def _parted(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        of_codes, of_grounds = logits.unflatten(0, (-1, self.length)).tensor_split([self.codes + 1], dim=2)
        if self.margin:
            of_codes = of_codes.clone()
            of_codes[:, self.margin, self.codes - 1] = _CERTAIN
        return of_codes, F.pad(of_grounds, (0, 1), value=-torch.inf).argmax(2)

    def _cells(self, puzzle: Tensor) -> Tensor:
        return (
            puzzle.unflatten(3, (self.grid, -1)).unflatten(2, (self.grid, -1)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        )
