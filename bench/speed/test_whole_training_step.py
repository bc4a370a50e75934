"""One update of the paper's recipe on a GPU, from drawing examples to the moving average."""

import itertools

import pytest
import torch

from bench.speed.authors import AuthorsStep, run_of
from bench.speed.baselines import compiled
from path_fast.sampling import Steering
from path_fast.sampling.flops import count_parts

pytestmark = pytest.mark.gpu


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("contender", ["eager", "baseline", "path_fast"])
def test_whole_training_step(measure, tf32, contender):
    run = run_of(batch := 256, torch.device("cuda"))
    if contender == "path_fast":
        step, numbers = run.make_step(1), itertools.count()
        update = torch.enable_grad()(lambda: step(next(numbers), 0.5))
    else:
        update = AuthorsStep(run, batch, compiled if contender == "baseline" else lambda part: part)

    # A backward pass counts twice, or once through the frozen Painter. One round in three has one.
    parts = count_parts(Steering.from_config(run.network.steering_config), run.network.painter)
    flops = 3 * (parts.encoder + parts.adapter) + 5 / 3 * parts.supervision_step + parts.descend + 2 * parts.ascend
    measure(f"whole training step, {batch}", contender, update, batch * flops, rounds=10)
