"""csrc/cuda/resident.cu on a CPU, with all its workers at once, and one of them as late as the others allow."""

import ctypes

import pytest
import torch
from resident import assert_thinks_as_the_reference, think
from support import slow

from path_fast import reference
from path_fast.kernels import hopper, ledger

pytestmark = pytest.mark.usefixtures("emulated", "poisoned")

# The last worker of each workers.
LAGGARDS = {"qkv": 23, "out": 31, "gate_up": 79, "down 0": 95, "down 1": 111, "attention 0": 119, "attention 1": 127}
LAGGARDS |= {"inject": 131}


def hold_back(workers):
    ctypes.c_uint.in_dll(hopper._library(), "emulated_laggard").value = LAGGARDS[workers]


@pytest.mark.parametrize(
    ("batch", "tokens", "rounds", "l_cycles"),
    [
        (1, 81, 1, 1),
        (1, 5, 2, 2),
        slow(3, 81, 1, 2),
        slow(2, 64, 1, 1),
        slow(3, 1, 1, 1),
        slow(1, 144, 1, 1),
        slow(1, 385, 1, 1),  # attention takes more stages than the ring has
        slow(5, 3, 2, 2),  # at every station, the slots wrap around
    ],
)
def test_it_matches_the_reference_in_one_launch(batch, tokens, rounds, l_cycles):
    thinker, inputs = reference.Thinker().bfloat16(), torch.randn(3, batch, tokens, 512).bfloat16()
    for layer in thinker.L_level.layers:
        # A wrong key or value cannot slip through sharper attention. Over many calls it would magnify rounding too.
        layer.self_attn.qkv_proj.weight[:512] *= 2 if rounds == 1 else 1.5
    hold_back("attention 1")
    with ledger.recording() as launches:
        assert_thinks_as_the_reference(thinker, inputs, rounds, l_cycles)
    assert [launch.flops for launch in launches] == [
        rounds * (l_cycles + 1) * 2 * batch * tokens * (8 * 512**2 + 6 * 512 * 1536 + 4 * tokens * 512)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 81), (3, 7)], ids=str)
def test_no_late_worker_changes_a_bit(shape):
    thinker, inputs = reference.Thinker().bfloat16(), torch.randn(3, *shape, 512).bfloat16()
    states = {}
    for laggard in LAGGARDS:
        hold_back(laggard)
        states[laggard] = think(thinker, inputs, 1, 1)
    assert [laggard for laggard, state in states.items() if not torch.equal(state, states["qkv"])] == []


def test_more_jobs_than_it_can_count_are_refused():
    with pytest.raises(RuntimeError, match="invalid argument"):
        think(reference.Thinker().bfloat16(), torch.randn(3, 1, 5, 512).bfloat16(), 2**20, 2**10)
