"""The symbolic model on the fast Thinker, and its stored format: one safetensors file with the settings inside."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from .. import reference
from .._files import latest, writing
from ..engine import Thinker
from ..engine.breadth import Starts, Unrest, scattered, widened
from ..reference.thinker import depth_of, require_positive
from ..reference.trm import TRMOutput
from ..reference.weight_files import checksums, metadata_of, read_checked
from ..reference.weights import CheckpointError, fill, reading
from .stored import File

FORMAT, FORMAT_VERSION = "path_fast.TRM", 1
FILE_NAME = "model.safetensors"  # in a folder that holds a model


class TRM(reference.TRM):
    """A `path_fast.reference.TRM` whose `thinker` is a `path_fast.Thinker`, and which takes that class's keywords."""

    _thinker_class = Thinker
    thinker: Thinker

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
        unrest = Unrest()
        for out in itertools.islice(self.deepen(inputs, breadth, puzzle_ids=puzzle_ids), n_sup):
            unrest.see(out.logits)
        return unrest.starts(out.logits, breadth)

    def save(self, file: File, *, dtype: torch.dtype | None = None, overwrite: bool = False) -> None:
        """Write settings and weights, the latter rounded to `dtype` if there is one. A failed write changes nothing."""
        if dtype is not None and not dtype.is_floating_point:
            raise ValueError(f"weights are stored in a floating-point dtype, not in {dtype}")
        # Copies, since safetensors takes no tied weights.
        weights = {name: tensor.to("cpu", dtype, copy=True).contiguous() for name, tensor in self.state_dict().items()}
        config = self.config | depth_of(self.thinker)
        header = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "config": json.dumps(config)}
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
        return model
