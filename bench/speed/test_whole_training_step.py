"""One update of the paper's recipe, from drawing examples to the moving average. Without a GPU, at the smoke size."""

import itertools

import pytest
import torch

from bench.speed.authors import AuthorsStep
from bench.speed.baselines import compiled
from bench.speed.contenders import on_gpu
from path_fast._world import World
from path_fast.engine.devices import default_device
from path_fast.sampling import Steering
from path_fast.sampling.flops import count_parts
from path_fast.store.record import Record
from path_fast.tasks import Data
from path_fast.training.fitting import Material
from path_fast.training.loop import Run
from path_fast.training.recipe import load_recipe


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("contender", ["eager", on_gpu("baseline"), "path_fast"])
def test_whole_training_step(measure, tf32, contender):
    device = default_device()
    batch = 256 if device.type == "cuda" else 2
    sizes = [f"stages.thinker.batch={batch}", "stages.thinker.accumulate=1", "task.train_size=16", "task.test_size=1"]
    recipe = load_recipe("sudoku-extreme", sizes, smoke=device.type != "cuda")
    data = Data(synthetic=True)
    run = Run(recipe, Record(recipe=recipe.table()), data, Material.of(recipe, data, device), World(device))
    if contender == "path_fast":
        step, numbers = run.make_step(1), itertools.count()
        update = torch.enable_grad()(lambda: step(next(numbers), 0.5))
    else:
        update = AuthorsStep(run, batch, compiled if contender == "baseline" else lambda part: part)

    # A backward pass counts twice, or once through the frozen Painter. One round in three has one.
    parts = count_parts(Steering.from_config(run.network.steering_config), run.network.painter)
    flops = 3 * (parts.encoder + parts.adapter) + 5 / 3 * parts.supervision_step + parts.descend + 2 * parts.ascend
    measure(f"whole training step, {batch}", contender, update, batch * flops, rounds=10 if batch > 2 else 2)
