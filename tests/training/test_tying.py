import pytest
import torch
from runs import CPU, start, tiny

from path_fast.tasks import Dice
from path_fast.training.recipe import load_recipe


def test_a_tied_thinker_still_treats_symmetric_puzzles_alike_after_training():
    run = start(load_recipe("sudoku-search", smoke=True))
    before, step = run.network.thinker.L_level.layers[0].mlp.down_proj.weight.clone(), run.make_step(1)
    for number in range(4):
        step(number, 0.5)
    network, dice = run.network, Dice(1, CPU)
    assert not torch.equal(before, network.thinker.L_level.layers[0].mlp.down_proj.weight)

    puzzle, codes = run.examples.symbols(dice).puzzles, torch.cat([torch.randperm(9), torch.tensor([9])])
    cells = torch.arange(81).view(9, 9)[[5, 3, 4, 0, 1, 2, 6, 8, 7]][:, [6, 7, 8, 3, 4, 5, 1, 0, 2]].flatten()
    given = (puzzle - 1) % 10
    with torch.no_grad():
        one, other = (network.thinker(network.encoder.embedding[each]) for each in (given, codes[given][:, cells]))
        torch.testing.assert_close(other.logits[:, :, codes[:9]], one.logits[:, cells, :9], atol=1e-3, rtol=0)
        assert network.dead_end_head(one.state.y) == pytest.approx(network.dead_end_head(other.state.y), abs=1e-3)
    assert one.logits[0, :, :9].std(0).min() > 0.01


@pytest.mark.parametrize(("batch", "steps", "banks"), [(32, 10_000, 64), (768, 10_000, 3), (32, 80, 10), (4096, 9, 1)])
def test_the_default_banks_keep_enough_samples_in_flight(batch, steps, banks):
    recipe = tiny("trm-sudoku")
    setup = start(recipe).make_step(0).setup._replace(dice=Dice(batch, CPU), steps=steps)
    assert recipe.stages["thinker"].objective.count_banks(setup) == banks
