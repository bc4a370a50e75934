"""MNIST and Sudoku-Extreme, from a folder or from the hub."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from .._table import read_columns
from ..data import Data, DataError, from_hub, verify
from ..protocol import Split
from ._glyphs import load_glyphs
from ._rules import is_solved

MNIST, EXTREME = "ylecun/mnist", "sapientinc/sudoku-extreme-1k"
_MNIST_SHA256 = {
    "train": "edc0d1098aa497be14ace79ddd5171e5a3dcf9c4d196c015389203eb3ba1f59b",
    "test": "c3f9adf9c66efb572b1f9326c3a511b45910c7173b97be66ceceeeeaef6b802b",
}
_EXTREME_SPLITS = {"train": "train", "test": "test_hard[:10000]"}
_EXTREME_SHA256 = {
    "train": "0346b08c8780d3e2aa191f2eed8894fec3102c24a6554af411f97eecef80287c",
    "test": "a742ab29aad62f366b17cc6e7d9d487ebba2043c82063d8fddb9254e2e953386",
}


def glyphs(data: Data, split: Split) -> tuple[Tensor, ...]:
    """As `load_glyphs` gives them."""
    if data.synthetic:
        return tuple(group.chunk(2)[split == "test"] for group in load_glyphs())
    if data.folder is not None:
        try:
            return load_glyphs(data.folder / "mnist", split)
        except (OSError, EOFError) as error:
            raise DataError(f"cannot read MNIST in {data.folder / 'mnist'}: {error}") from error
    rows = from_hub(MNIST, split)
    images, labels = np.stack([np.asarray(row["image"]) for row in rows]), np.array(list(rows["label"]))
    verify(f"{MNIST} ({split})", _MNIST_SHA256[split], images, labels)
    return tuple(torch.from_numpy(images[labels == digit]) for digit in range(1, 10))


def extreme(data: Data, split: Split) -> tuple[str, Tensor]:
    """The split's name, and its (n, 2, 81) puzzles and solutions."""
    if data.folder is not None:
        path = data.folder / "sudoku" / f"extreme-{split}.csv"
        return path.name, _pairs(str(path), read_columns(path, ("question", "answer")))
    name = f"{EXTREME} ({_EXTREME_SPLITS[split]})"
    rows = from_hub(EXTREME, _EXTREME_SPLITS[split], text_columns=("question", "answer"))
    grids = _pairs(name, zip(rows["question"], rows["answer"], strict=True))
    verify(name, _EXTREME_SHA256[split], grids.numpy())
    return name, grids


def _pairs(source: str, rows: Iterable[Sequence[str]]) -> Tensor:
    texts = [(question.strip() + answer.strip()).replace(".", "0") for question, answer in rows]
    for number, text in enumerate(texts, 1):
        if len(text) != 162 or not (text.isascii() and text.isdigit()):
            raise DataError(f"{source}: puzzle {number} is not a question and an answer of 81 cells each")
    if not texts:
        raise DataError(f"{source}: no puzzles")
    grids = torch.tensor(np.frombuffer("".join(texts).encode(), np.uint8) - ord("0")).long().view(-1, 2, 81)
    if not (right := is_solved(grids[:, 0], grids[:, 1])).all():
        raise DataError(f"{source}: the answer of puzzle {int(right.int().argmin()) + 1} does not solve its question")
    return grids
