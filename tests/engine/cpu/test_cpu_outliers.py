"""int8 on weights that it cannot hold."""

import copy
import warnings

import pytest
import torch
from cpu_support import pair

import path_fast
from path_fast.engine.self_check import relative_error

pytestmark = pytest.mark.usefixtures("poisoned")


def error_in_int8(thinker, c):
    (narrow := copy.deepcopy(thinker)).precision = "int8"
    return relative_error(narrow(c).state.z, thinker(c).state.z)


@pytest.mark.parametrize("mlp_t_tokens", [None, 40])
@pytest.mark.parametrize("outlier", [(slice(None), 3), (3,)], ids=["a column", "a row"])
@torch.no_grad()
def test_an_outlier_in_every_weight(instruction_set, mlp_t_tokens, outlier, monkeypatch):
    fast, c = pair(256, 4, l_cycles=1, mlp_t_tokens=mlp_t_tokens)[0], torch.randn(2, 40, 256)
    for weight in fast.L_level.parameters():
        weight[outlier] *= 100
    with warnings.catch_warnings(action="ignore", category=path_fast.SlowPathWarning):
        assert error_in_int8(fast, c) < 0.1
    if len(outlier) == 2:
        monkeypatch.setattr("path_fast.engine.backends.cpu.precision.ALLOWED_ERROR", float("inf"))
        assert error_in_int8(fast, c) > 0.15


@pytest.mark.parametrize("name", ["self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"])
@torch.no_grad()
def test_only_the_product_that_needs_it_stays_wide_and_is_named(name):
    fast, c = pair(256, 4, num_layers=1, l_cycles=1)[0], torch.randn(2, 40, 256)
    weight = fast.L_level.layers[0].get_submodule(name).weight
    weight[:, 3] *= 300
    with pytest.warns(path_fast.SlowPathWarning, match=f"keeps in fp32: .*{name.split('.')[1]} of block 0") as caught:
        assert error_in_int8(fast, c) < 0.08
    assert str(caught[0].message).count("of block") < 4


@torch.no_grad()
def test_the_shipped_model_runs_in_int8_throughout(instruction_set):
    thinker = path_fast.load_pipeline("cpu", name="sudoku-path").thinker
    with warnings.catch_warnings(action="error", category=path_fast.SlowPathWarning):
        thinker(torch.randn(1, 4, 512), n_sup=1, h_cycles=1, l_cycles=1)
    assert thinker.last_backend.reason.endswith("in int8")
