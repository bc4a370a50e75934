"""Steers a pretrained Painter that was never trained for it, and sets the result beside that Painter alone.

    python -m bench.accuracy.steering --runs DIR --out bench/results/steering.json

A puzzle is four coloured squares, and its solution is their negative. It goes on where it was stopped.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from bench import records
from bench.accuracy.study import train
from path_fast.engine.devices import default_device, default_dtype
from path_fast.evaluation import Answerer, evaluate, reported
from path_fast.store.trained import Trained
from path_fast.tasks import Data, Exam
from path_fast.tasks._images import to_picture
from path_fast.training.recipe import load_recipe

PAIRS, SHOWN = 400, 8
TOLERANCE = 0.25  # a square is right if the mean of each of its channels is this near


def write_pairs(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, code in enumerate(np.random.default_rng(0).permutation(2**12)[:PAIRS]):  # no two alike
        colours = (40 + 175 * (code >> np.arange(12) & 1)).astype(np.uint8).reshape(2, 2, 3)
        puzzle = Image.fromarray(colours).resize((32, 32), Image.Resampling.NEAREST)
        puzzle.save(folder / f"{number}.png")
        ImageOps.invert(puzzle).save(folder / f"{number}_solution.png")


def scores_and_pictures(exam: Exam, answer: Any, count: int) -> tuple[dict[str, Tensor], Tensor]:
    batches = []

    def noting(*given: object) -> Tensor:
        batches.append(answer(*given).cpu())
        return batches[-1]

    evaluate(exam, Answerer(noting), count, SHOWN)
    errors = torch.cat(batches) - (1 - torch.stack([*map(exam.puzzle, range(count))]))
    squares = F.adaptive_avg_pool2d(errors, 2).abs().amax(1).flatten(1) < TOLERANCE
    scores = {"puzzle_accuracy": squares.all(1), "square_accuracy": squares.float().mean(1)}
    return scores | {"pixel_error": errors.abs().mean((1, 2, 3))}, batches[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Steer a pretrained Painter on a small task.")
    parser.add_argument("--painter", default="google/ddpm-cifar10-32")
    parser.add_argument("--runs", type=Path, required=True, help="folder for the pictures and the run")
    parser.add_argument("--out", type=Path, required=True, help="the results file; a picture goes beside it")
    parser.add_argument("--puzzles", type=int, default=32)
    args = parser.parse_args()

    write_pairs(pairs := args.runs / "negative")
    device, run = default_device(), args.runs / "steer"
    recipe = load_recipe("steer", [f"model.painter={args.painter}", "task.grid=2", "stages.steering.watch_every=0"])
    train(recipe, run, Data(pairs))
    trained = Trained(run)
    assert trained.record is not None
    network, exam, rows = trained.network(device), trained.recipe.task.exam(trained.data, "test"), []
    strips = [torch.stack([*map(exam.puzzle, range(SHOWN))])]
    for name in ("steered", "unsteered"):
        answer = trained.recipe.model.answerer(network, trained.recipe.effort, default_dtype(device, network))
        scores, pictures = scores_and_pictures(exam, answer, args.puzzles)
        rows.append({"painter": name, **reported(scores)})
        strips.append(pictures)
        adapter = network.steering.adapter
        for weight in (*adapter.zero_convs.parameters(), *adapter.timestep_mlp.mix.parameters()):
            weight.data.zero_()  # all that reaches the Painter passes through these
    position = trained.record.position
    facts = {"updates": position.total_steps, "minutes": round(position.seconds / 60, 1)}
    records.write(args.out, "painters", rows, painter=args.painter, **facts)
    sheet = torch.cat([torch.cat([*F.pad(strip, (1,) * 4, value=1)], 2) for strip in strips], 1)
    ImageOps.scale(to_picture(sheet), 2, Image.Resampling.NEAREST).save(args.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
