import pkgutil
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, FUSED

import path_fast
from path_fast.engine.self_check import relative_error

OPTIM = SimpleNamespace(lr=0.01, weight_decay=0.5, beta1=0.9, beta2=0.95, warmup_steps=2, lr_min_ratio=0.1)
SMALL = {"seq_len": 5, "hidden_size": 32, "n_heads": 2, "L_layers": 1, "L_cycles": 1, "H_cycles": 2, "n_sup": 2}


def build(**options):
    return pkgutil.resolve_name("path_fast.SpatialTRM")(OPTIM, **SMALL | options).to(DEVICE)


def test_it_has_their_keys_and_dtypes():
    model = build(with_halt_head=True, with_timestep_emb=True)
    linears = ["inner.q_head", "halt_head", "thinker_temb_proj", "timestep_mlp.mlp.0", "timestep_mlp.mlp.2"]
    layers = ["self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"]
    assert set(model.state_dict()) == {
        *(f"inner.{name}" for name in ("H_init", "L_init", "lm_head.weight", "embed_tokens.embedding_weight")),
        *(f"inner.L_level.layers.0.{layer}.weight" for layer in layers),
        *(f"{layer}.{kind}" for layer in linears for kind in ("weight", "bias")),
    }
    z_H, _ = model.get_initial_states(3)
    assert (z_H.shape, z_H.dtype, z_H.is_contiguous()) == ((3, 5, 32), torch.bfloat16, True)
    with pytest.raises(ValueError, match="puzzle_emb_ndim=0"):
        build(puzzle_emb_ndim=32)


@pytest.mark.parametrize("backend", FUSED)
def test_a_reasoning_step_is_the_thinkers_on_the_scaled_input(backend):
    model = build(forward_dtype="float32", backend=backend)
    plain = path_fast.reference.Thinker(32, 2, 1, h_cycles=2, l_cycles=1, n_sup=2).to(DEVICE)
    assert not plain.load_state_dict(model.inner.state_dict(), strict=False).missing_keys
    model.inner.L_level = torch.compile(model.inner.L_level)  # as their trainer does
    inputs, bias = torch.randn(2, 5, 32, device=DEVICE, requires_grad=True), torch.randn(2, 1, 32, device=DEVICE)
    _, z_H, z_L = model.reasoning_step(inputs, *model.get_initial_states(2), None, input_emb_bias=bias, timesteps=None)
    logits, attached, _ = model.reasoning_step(inputs, z_H, z_L, keep_carry_grad=True, input_emb_bias=bias)
    expected = plain(32**0.5 * inputs + bias).logits
    assert (z_H.requires_grad, attached.requires_grad, model.inner.last_backend.name) == (False, True, backend)
    assert relative_error(logits, expected) < 1e-5
    assert relative_error(*(torch.autograd.grad(each.square().sum(), inputs)[0] for each in (logits, expected))) < 1e-4
    model.inner.config.H_cycles = 1
    assert relative_error(model.predict(inputs, n_sup=1), plain(32**0.5 * inputs, n_sup=1, h_cycles=1).logits) < 1e-5


@torch.no_grad()
def test_the_core_answers_their_call():
    inner, x = build().inner, torch.randn(1, 5, 32, device=DEVICE)
    cos_sin = tuple(table.repeat(1, 2) for table in inner.rope_tables(x))
    assert torch.equal(inner.L_level(x, x, cos_sin=cos_sin), inner.L_level(x, x, inner.rope_tables(x)))


def test_the_optimiser_follows_their_schedule_and_leaves_the_halting_head_alone():
    model = build(with_halt_head=True)
    (optimizer,), weight = model.build_optimizers(1, num_steps=6), model.inner.lm_head.weight
    assert [optimizer.compute_lr(step) for step in (0, 1, 2, 4, 6)] == pytest.approx([0, 0.005, 0.01, 0.0055, 0.001])
    before, weight.grad = weight.detach().clone(), torch.randn_like(weight)
    model.halt_head.bias.grad = torch.ones(1, device=DEVICE)
    assert optimizer.step(2) == pytest.approx(0.01)
    torch.testing.assert_close(weight, before * 0.995 - 0.01 * torch.pi / 4 * weight.grad.sign())
    assert model.halt_head.bias == 1
    assert build(freeze_weights=True).build_optimizers(1, 6) == []


def test_the_halting_head_learns_whether_a_later_step_is_better():
    model = build(with_halt_head=True)
    torch.nn.init.normal_(model.halt_head.weight, std=0.1)
    start, tokens = torch.randn(32, device=DEVICE), torch.randn(4, 32, device=DEVICE)
    losses, labels = torch.tensor([[5, 2, 4, 1.95], [1, 0, 1, 0]], device=DEVICE)

    def loss():
        logits = model.predict_halt_value(tokens[:3, None], torch.cat([start[None], tokens[:2]]))
        return F.binary_cross_entropy_with_logits(logits, labels[:3]).item()

    before, episodes = loss(), [(start, tokens, losses), (start, tokens[:1], losses[:1])]
    assert model.train_halt_head_ragged(episodes, label_margin=0.1) == pytest.approx(before)
    after = loss()
    assert model.train_halt_head(list(tokens[:, None]), list(losses[:, None]), start, None, 0.1) == pytest.approx(after)
    assert loss() < after < before
    assert model.train_halt_head_ragged([]) == 0
