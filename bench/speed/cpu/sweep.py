"""Looks for a shape at which `auto` is slower than the model's own PyTorch.

python -m bench.speed.cpu.sweep [--out FILE]
"""

import argparse
import copy
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch import nn

import path_fast
from bench import records
from path_fast.reference.blocks import Block, rope_tables

WIDTHS = ((32, 2), (96, 3), (256, 8), (512, 8), (1024, 8))  # with their heads
BATCHES = ((1, 4), (1, 16), (64, 16), (1, 97), (8, 97), (1, 916))  # with their tokens
DTYPES = (torch.float32, torch.bfloat16)


class Core(nn.Module):
    """As TRM's is built."""

    def __init__(self, width: int, heads: int, mlp_t_tokens: int | None) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(width, heads, mlp_t_tokens=mlp_t_tokens) for _ in range(2))

    def forward(self, hidden_states: torch.Tensor, input_injection: torch.Tensor, cos_sin: Any) -> torch.Tensor:
        h = hidden_states + input_injection
        for layer in self.layers:
            h = layer(h, tuple(table.chunk(2, 1)[0] for table in cos_sin))
        return h


class Host(nn.Module):
    def __init__(self, width: int, heads: int, tokens: int, mlp_t_tokens: int | None) -> None:
        super().__init__()
        self.L_level = Core(width, heads, mlp_t_tokens)
        self.tables = tuple(table.repeat(1, 2) for table in rope_tables(tokens, width // heads, torch.device("cpu")))

    def rotary_emb(self) -> Any:
        return self.tables

    def forward(self, c: torch.Tensor) -> torch.Tensor:
        return self.L_level(self.L_level(c, c, cos_sin=self.tables), c, cos_sin=self.tables)


def speed_up(models: tuple[nn.Module, nn.Module], call: Callable[[nn.Module], torch.Tensor], backward: bool) -> float:
    """The median over turns that last a tenth of a second in all, or over three."""

    def seconds(model: nn.Module) -> float:
        started = time.perf_counter()
        with torch.set_grad_enabled(backward):
            out = call(model)
        if backward:
            torch.autograd.grad(out.sum(), [*model.L_level.parameters()])
        return time.perf_counter() - started

    (own, ours), ratios = models, list[float]()
    seconds(own), seconds(ours)
    ends = time.perf_counter() + 0.1
    while (
        len(ratios) < (1 if ratios and ratios[0] > 1.5 and time.perf_counter() > ends else 3)
        or time.perf_counter() < ends
    ):
        ratios.append(seconds(own) / seconds(ours))
    return round(statistics.median(ratios), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    arguments, rows = parser.parse_args(), []
    for (width, heads), (batch, tokens), mlp_t in itertools.product(WIDTHS, BATCHES, (False, True)):
        if width * batch * tokens > 512 * 1024:
            continue
        mixed = tokens if mlp_t else None
        sizes = {
            "hidden_size": width,
            "num_heads": heads,
            "h_cycles": 1,
            "l_cycles": 1,
            "n_sup": 1,
            "mlp_t_tokens": mixed,
        }
        path_fast.patch(patched := copy.deepcopy(host := Host(width, heads, tokens, mixed)))
        thinkers = path_fast.reference.Thinker(**sizes), path_fast.Thinker(**sizes)
        for dtype, backward in itertools.product(DTYPES, (False, True)):
            c = torch.randn(batch, tokens, width, dtype=dtype)
            shape = {"width": width, "batch": batch, "tokens": tokens, "mixer": "MLP-T" if mlp_t else "attention"}
            how = shape | {"dtype": str(dtype).removeprefix("torch."), "backward": backward}
            rows.append(how | {"model": "Thinker", "speed": speed_up(thinkers, lambda m, c=c: m(c).logits, backward)})
            rows.append(how | {"model": "patched", "speed": speed_up((host, patched), lambda m, c=c: m(c), backward)})
    rows.sort(key=lambda row: row["speed"])
    print(tabulate(rows[:20], "keys"), f"\nThe median of all {len(rows)} is {rows[len(rows) // 2]['speed']}.")
    if arguments.out:
        records.write(arguments.out, "rows", rows)


if __name__ == "__main__":
    main()
