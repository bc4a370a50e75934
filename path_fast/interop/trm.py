"""The symbolic model on the fast Thinker, and its stored format: one safetensors file with the settings inside."""

import functools
import itertools
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from .. import reference
from .._companions import RECORD, Companions
from .._files import latest, writing
from ..engine import Thinker
from ..engine.breadth import Convergence, Starts, scattered, widened
from ..engine.session import Heads
from ..reference.thinker import depth_of, require_positive
from ..reference.trm import TRMOutput
from ..reference.weight_files import checksums, metadata_of, read_checked
from ..reference.weights import CheckpointError, fill, reading
from ..search import Rollouts, run
from .stored import File, section

FORMAT, FORMAT_VERSION = "path_fast.TRM", 1
FILE_NAME = "model.safetensors"  # in a folder that holds a model


class SearchOutput(NamedTuple):
    logits: Tensor  # (batch, seq_len, vocab_size)
    steps: Tensor  # (batch,) on the CPU
    guesses: Tensor


class TRM(reference.TRM):
    """A `path_fast.reference.TRM` whose `thinker` is a `path_fast.Thinker`, and which takes that class's keywords."""

    _thinker_class = Thinker
    thinker: Thinker
    record: dict[str, Any] | None = None  # of the run that it came from

    @torch.no_grad()
    def deepen(self, inputs: Tensor, breadth: int = 1, *, puzzle_ids: Tensor | None = None) -> Iterator[TRMOutput]:
        """The output after each supervision step, without end. A puzzle's `breadth` starts are neighbouring rows."""
        inputs, ids = widened(inputs, breadth), None if puzzle_ids is None else widened(puzzle_ids, breadth)
        state = scattered(self.thinker, self.embed(inputs, ids), breadth)
        while True:
            out = self(inputs, state, n_sup=1, puzzle_ids=ids)
            state = out.state
            yield out

    def explore(
        self, inputs: Tensor, breadth: int, n_sup: int | None = None, *, puzzle_ids: Tensor | None = None
    ) -> Starts:
        """Think about each puzzle from `breadth` starts. `.best("convergence")` or `.best("vote")` gives its logits."""
        require_positive(n_sup=(n_sup := self.thinker.n_sup if n_sup is None else n_sup))
        convergence = Convergence()
        for out in itertools.islice(self.deepen(inputs, breadth, puzzle_ids=puzzle_ids), n_sup):
            convergence.see(out.logits)
        return convergence.starts(out.logits, breadth)

    @torch.no_grad()
    def search(
        self, inputs: Tensor, budget: int | None = None, *, puzzle_ids: Tensor | None = None, seed: int = 0
    ) -> SearchOutput:
        """Guess where it stalls, for at most `budget` supervision steps a puzzle: by default 20 times its `n_sup`.

        It is for tasks in which an output token, put into the input, is a clue, as in Sudoku. The halting head ends it.
        """
        require_positive(budget=(budget := 20 * self.thinker.n_sup if budget is None else budget))

        def searcher(puzzle: Tensor, c: Tensor, puzzle_id: Tensor | None) -> Rollouts:
            @functools.cache
            def clue_tokens(outputs: tuple[int, ...]) -> Tensor:
                filled = puzzle.new_tensor(outputs)[:, None].expand(-1, len(puzzle))
                return self.embed(filled, None if puzzle_id is None else puzzle_id.expand(len(filled)))[
                    :, self.prefix_len :
                ]

            own_seed = zlib.crc32(puzzle.long().cpu().numpy().tobytes(), seed)
            return Rollouts(c, own_seed, clue_tokens, budget)

        def q_halt(y: Tensor) -> Tensor:
            return self.q_head(y[:, 0].to(self.q_head.weight.dtype))[:, 0]

        ids = [None] * len(inputs) if puzzle_ids is None else puzzle_ids
        c, heads = self.embed(inputs, puzzle_ids), Heads(halting=q_halt, skipped=self.prefix_len)
        (found,) = run(self.thinker, c, heads, [(None, [*map(searcher, inputs, c, ids)])])
        return SearchOutput(found.logits.to(c).view(*inputs.shape, self.vocab_size), found.steps, found.guesses)

    def save(self, file: File, *, dtype: torch.dtype | None = None, overwrite: bool = False) -> None:
        """Write settings and weights, the latter rounded to `dtype` if there is one. A failed write changes nothing."""
        if dtype is not None and not dtype.is_floating_point:
            raise ValueError(f"weights are stored in a floating-point dtype, not in {dtype}")
        # Copies, since safetensors takes no tied weights.
        weights = {name: tensor.to("cpu", dtype, copy=True).contiguous() for name, tensor in self.state_dict().items()}
        config = self.config | depth_of(self.thinker)
        header = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "config": json.dumps(config)}
        header |= {} if self.record is None else {RECORD: json.dumps(self.record)}
        with writing(file, overwrite) as staged:
            staged.write_bytes(safetensors.torch.save(weights, header | checksums(weights)))

    @classmethod
    def load(cls, file: File, **settings: object) -> Self:
        """Read a saved file, or a folder's model.safetensors, to the CPU in fp32. `settings` replace stored ones."""
        path = folder / FILE_NAME if (folder := latest(Path(file))).is_dir() else Path(file)
        with reading(path):
            header = metadata_of(path)
            if header.get("format") != FORMAT:
                raise CheckpointError("it was not written by TRM.save; load_checkpoint reads other projects' files")
            if (version := header.get("format_version")) != str(FORMAT_VERSION):
                raise CheckpointError(f"it has format version {version}, and this release reads {FORMAT_VERSION}")
            with torch.device("meta"):
                model = cls(**json.loads(header.get("config", "")) | settings)
            fill(model, read_checked(path))
            model.record = _portable(stored_record(path) or Companions.read(folder).record)
        return model


def stored_record(path: Path) -> dict[str, Any] | None:
    """The one inside the file of a model that `path-fast train` made, and that was then saved again."""
    try:
        return dict(json.loads(metadata_of(path / FILE_NAME if path.is_dir() else path)[RECORD]))
    except (OSError, SafetensorError, KeyError):
        return None


def _portable(record: dict[str, Any] | None) -> dict[str, Any] | None:
    """A data set folder tells its own task. The file holds its own depth, but not a search's budget."""
    recipe = section(record, "recipe")
    if record is None or section(recipe, "task").get("kind") in (None, "dataset"):
        return None
    effort = section(recipe, "effort")
    effort = {**effort, "n_sup": effort.get("n_sup") if effort.get("schedule") == "search" else None}
    return Companions(record | {"recipe": {**recipe, "effort": effort}}).saved_again().record
