"""One supervision step as an ONNX model, with its state in and out. The caller's loop decides when to stop."""

import copy
import importlib.util
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._files import writing
from ..reference import TRM, State

MOST_BYTES = 2**31  # of an ONNX file


class _Step(nn.Module):
    """Rows that are `fresh` ignore the state that they are given, and begin from the model's own."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.is_symbolic = model, isinstance(model, TRM)

    def forward(
        self, given: Tensor, y: Tensor, z: Tensor, fresh: Tensor | None, ids: Tensor | None
    ) -> tuple[Tensor, ...]:
        if fresh is not None:
            start = (self.model.thinker if self.is_symbolic else self.model).initial_state(y)
            y, z = (torch.where(fresh[:, None, None], new, old) for new, old in zip(start, (y, z), strict=True))
        out = self.model(given, State(y, z), n_sup=1, **({} if ids is None else {"puzzle_ids": ids}))
        return out.logits, *out.state, *([out.q_halt] if self.is_symbolic else [])


def export_step(model: Any, file: Path, overwrite: bool) -> None:
    """Of a `TRM`, or of a pipeline's Thinker. The batch is free, and so is the length where the model's is."""
    if importlib.util.find_spec("onnxscript") is None:
        raise ValueError("ONNX takes `pip install onnxscript`, which the extra `onnx` has")
    is_symbolic, thinker = isinstance(model, TRM), model.thinker
    step = _Step(copy.deepcopy(model if is_symbolic else thinker).to("cpu", torch.float32)).eval()
    if sum(weight.nbytes for weight in step.parameters()) >= MOST_BYTES:
        raise ValueError("its weights take more than the 2 GiB that an ONNX file holds")
    length, prefix = (model.seq_len or 16, model.prefix_len) if is_symbolic else (model.steering.encoder.length, 0)
    y, z, c = (torch.zeros(2, prefix + length, thinker.hidden_size) for _ in range(3))
    inputs: dict[str, Tensor | None] = (
        {"inputs": torch.zeros(2, length, dtype=torch.int64)} if is_symbolic else {"c": c}
    )
    inputs |= {"y": y, "z": z, "fresh": None if thinker.random_start else torch.ones(2, dtype=torch.bool)}
    has_ids = is_symbolic and model.puzzle_emb is not None and len(model.puzzle_emb) > 1
    inputs["puzzle_ids"] = torch.zeros(2, dtype=torch.int64) if has_ids else None

    batch, is_any_length = torch.export.Dim("batch"), is_symbolic and model.seq_len is None
    shapes = [
        None
        if each is None
        else {0: batch} | ({1: torch.export.Dim.DYNAMIC} if is_any_length and each.ndim > 1 else {})
        for each in inputs.values()
    ]
    with warnings.catch_warnings(action="ignore"):  # about the names of axes, and PyTorch's own deprecations
        program = torch.onnx.export(
            step,
            tuple(inputs.values()),
            input_names=[name for name, each in inputs.items() if each is not None],
            output_names=["logits", "next_y", "next_z", *["q_halt"] * is_symbolic],
            dynamic_shapes=shapes,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # they name this machine's files
    with writing(file, overwrite) as staged:
        program.save(staged, external_data=False)
