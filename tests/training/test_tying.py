import pytest
import torch
from runs import CPU, start, tiny

from path_fast.tasks import Dice
from path_fast.training.recipe import load_recipe


@pytest.mark.parametrize("tied", [True, False])
def test_a_thinker_still_treats_symmetric_puzzles_alike_after_training(tmp_path, tied):
    """Tied weights are symmetric in cells and codes. With groups, only the codes are."""
    model = 'kind = "painter-thinker", tied = true, mlp_t = true, encoder_codes = 9, out_features = 9, num_heads = 1'
    model += ", hidden_size = 64, h_cycles = 1, l_cycles = 2, encoder_widths = [32, 32], painter_widths = [32]"
    changes = [f"model={{ {model} }}", 'stages.thinker.optimizers.table.parameters=["halting_head.*"]']
    run = start(load_recipe("sudoku-search", changes if tied else [f"model.orbits={[0] * 9}"], smoke=True))
    before, step = run.network.thinker.lm_head.weight.clone(), run.make_step(3)
    for number in range(4):
        step(number, 0.5)
    network, dice = run.network, Dice(1, CPU)
    assert not torch.equal(before, network.thinker.lm_head.weight)

    puzzle, codes = dice.below(10, 81), torch.cat([torch.randperm(9), torch.tensor([9])])
    cells = torch.arange(81).view(9, 9)[[5, 3, 4, 0, 1, 2, 6, 8, 7]][:, [6, 7, 8, 3, 4, 5, 1, 0, 2]].flatten()
    cells = cells if tied else torch.arange(81)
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
