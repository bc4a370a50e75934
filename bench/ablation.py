"""What each change to the Thinker's training is worth, on a miniature. Each trial adds to the one before it.

    python -m bench.ablation DATA --runs runs/ablation --out bench/results/ablation.json

All trials share the other parts' weights, the puzzles and the noise. A stopped command goes on when it is run again.
"""

import argparse
from pathlib import Path

from bench import records
from bench.study import train
from path_fast.engine.devices import default_device, default_dtype
from path_fast.tasks import Data
from path_fast.evaluation import difference, evaluate
from path_fast.training.models import Effort
from path_fast.training.recipe import load_recipe
from path_fast.training.trained import Trained

RECIPE, PUZZLES = str(Path(__file__).with_suffix(".toml")), 256
TRIALS = {
    "as the shipped model was trained": (),
    "+ 80% of x_t pure noise": ("noise.pure=0.8",),
    "+ 8 banks": ("banks=8",),
    "+ mistakes and own drafts in x_t": ("mistakes=0.5", "drafts=0.2"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and compare the trials.")
    parser.add_argument("data", type=Path, help="folder with mnist/")
    parser.add_argument("--runs", type=Path, required=True, help="folder for the runs")
    parser.add_argument("--out", type=Path, required=True, help="the results file to write")
    args = parser.parse_args()

    data, device, recipe = Data(args.data), default_device(), load_recipe(RECIPE)
    train(load_recipe(RECIPE, ["stages.thinker.steps=0"]), args.runs / "parts", data)
    overrides = [f"stages.{name}.steps=0" for name in recipe.stages if name != "thinker"]
    exam, rows, before = recipe.task.exam(data, "test"), [], None
    for number, (name, changes) in enumerate(TRIALS.items()):
        overrides += [f"stages.thinker.objective.{change}" for change in changes]
        train(load_recipe(RECIPE, overrides), args.runs / str(number), data, start_from=args.runs / "parts")
        network = Trained(args.runs / str(number)).network(device)
        efforts = (Effort(schedule=schedule, steps=5) for schedule in ("quick", "standard"))
        answerers = (recipe.model.answerer(network, effort, default_dtype(device)) for effort in efforts)
        once, every = (evaluate(exam, answer, PUZZLES, batch=32)["puzzle_accuracy"] for answer in answerers)
        row = {"trial": name, "of": PUZZLES, "one_think": int(once.sum()), "every_step": int(every.sum())}
        row["gain_from_later_thinks"] = [round(value, 4) for value in difference(every, once)]
        row["gain_over_previous"] = None if before is None else [round(gain, 4) for gain in difference(every, before)]
        rows.append(row)
        before = every
        print(row, flush=True)
        records.write(args.out, "trials", rows, puzzles=exam.name)


if __name__ == "__main__":
    main()
