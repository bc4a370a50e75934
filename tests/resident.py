"""Runs the resident kernel whatever the table says, on a GPU or in the emulator. `inputs` stacks c, y and z."""

import torch
from support import assert_matches

from path_fast.engine.backends.gpu.layout import core_of
from path_fast.engine.backends.gpu.plan import portable_plan
from path_fast.engine.backends.gpu.recursion import recurse
from path_fast.kernels.launch import Card
from path_fast.reference import State

PLAN = portable_plan(1, 512, 64, torch.bfloat16, Card(90, 132))._replace(resident=True)


def think(thinker, inputs, rounds=48, l_cycles=6):
    c, state = inputs[0], inputs[1:].clone()
    recurse(core_of(thinker.L_level, thinker.rope_tables(c)), PLAN, c, *state, rounds, l_cycles)
    return state


def assert_thinks_as_the_reference(thinker, inputs, rounds, l_cycles):
    def plain(thinker, inputs):
        return torch.stack(thinker._rounds(inputs[0], State(*inputs[1:]), rounds, l_cycles))

    assert_matches(think(thinker, inputs, rounds, l_cycles), plain, thinker, inputs)
