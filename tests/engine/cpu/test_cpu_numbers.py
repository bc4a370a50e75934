"""The Thinker's results and gradients, on every instruction set that this processor has."""

import copy

import pytest
import torch
from cpu_support import assert_as_exact, assert_follows_the_emulation, gradients, pair

import path_fast
from path_fast.engine.backends.cpu.emulation import GROUP, emulated
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library

pytestmark = pytest.mark.usefixtures("poisoned")

SIZES = [
    pytest.param(2, 81, 512, 8, {}, id="the paper's"),
    pytest.param(23, 16, 64, 4, {}, id="many short puzzles"),
    pytest.param(3, 97, 96, 4, {"h_layers": 1, "one_step_gradient": True}, id="HRM, heads of 24"),
    pytest.param(2, 144, 128, 1, {"rope": "2d", "board": (12, 12)}, id="one head"),
    pytest.param(1, 266, 200, 10, {"rope": "axial", "board": (25, 10), "step_size": 0.7}, id="EqR, heads of 20"),
    pytest.param(1, 916, 64, 2, {"rope": None}, id="long"),
    pytest.param(5, 1, 6, 3, {}, id="smaller than a vector"),
    pytest.param(3, 81, 72, 1, {"mlp_t_tokens": 81}, id="MLP-T"),
    pytest.param(1, 203, 37, 1, {"mlp_t_tokens": 203}, id="MLP-T, odd sizes"),
]


@pytest.mark.parametrize(("batch", "tokens", "width", "heads", "settings"), SIZES)
@torch.no_grad()
def test_fp32_is_as_exact_as_pytorch(instruction_set, batch, tokens, width, heads, settings):
    (fast, plain), c = (
        pair(width, heads, h_cycles=2, l_cycles=2, num_layers=1, **settings),
        torch.randn(batch, tokens, width),
    )
    for states in zip(fast(c).state, plain(c).state, plain(c.double()).state, strict=True):
        assert_as_exact(*states)
    assert fast.last_backend == ("cpu", f"{instruction_set.name} kernels in fp32")


@pytest.mark.parametrize(("batch", "tokens", "width", "heads", "settings"), [*SIZES[:6], *SIZES[7:]])
def test_gradients_are_as_exact_as_pytorchs(instruction_set, batch, tokens, width, heads, settings):
    (fast, plain), c = pair(width, heads, l_cycles=1, **settings), torch.randn(batch, tokens, width)
    given, exact = torch.randn(batch, tokens, 11), copy.deepcopy(plain).double()
    runs = (gradients(fast, c, given), gradients(plain, c, given), gradients(exact, c.double(), given))
    for each in zip(*runs, strict=True):
        assert_as_exact(*each)
    assert fast.last_backend.name == "cpu"


@pytest.mark.parametrize(("batch", "tokens", "width", "heads", "settings"), [*SIZES[:6], *SIZES[7:]])
def test_gradients_in_bf16_are_as_exact_as_pytorchs(batch, tokens, width, heads, settings):
    """PyTorch is slow in bf16 on a processor without it, so these have one block."""
    (fast, plain), c = pair(width, heads, l_cycles=2, num_layers=1, **settings), torch.randn(batch, tokens, width)
    c, given, exact = c.bfloat16(), torch.randn(batch, tokens, 11).bfloat16(), copy.deepcopy(plain).double()
    runs = (gradients(fast, c, given), gradients(plain, c, given), gradients(exact, c.double(), given))
    for each in zip(*runs, strict=True):
        assert_as_exact(*each)
    if library.current().instruction_set.has_bf16:
        assert relative_error(runs[0][1], runs[2][1]) > 1e-3  # a weight's, which is stored in fp32


@pytest.mark.parametrize("part", ["y", "z"])
def test_a_loss_on_one_part_of_the_state(part):
    (fast, plain), c = pair(l_cycles=3, num_layers=1), torch.randn(2, 9, 64, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(getattr(model.think(c)[0], part).sin().sum(), [c, *model.L_level.parameters()])
        for model in (fast, plain)
    )
    assert max(map(relative_error, ours, theirs)) < 1e-5


@pytest.mark.parametrize("rising", [True, False])
@torch.no_grad()
def test_scores_that_grow_or_shrink_from_one_block_of_keys_to_the_next(instruction_set, rising):
    (fast, plain), c = pair(32, 2, num_layers=1, l_cycles=1, rope=None), torch.randn(1, 401, 32)
    c *= torch.linspace(*(0.1, 6)[:: 1 if rising else -1], 401)[:, None]
    assert_as_exact(fast(c).state.z, plain(c).state.z, plain(c.double()).state.z)


@pytest.mark.parametrize("mlp_t_tokens", [None, 100])
def test_gradients_add_up_over_waves_of_jobs(mlp_t_tokens):
    (fast, plain), c = pair(32, 2, l_cycles=1, num_layers=1, mlp_t_tokens=mlp_t_tokens), torch.randn(70, 100, 32)
    given = torch.randn(70, 100, 11)
    runs = (gradients(fast, c, given), gradients(plain, c, given), gradients(plain.double(), c.double(), given))
    for each in zip(*runs, strict=True):
        assert_as_exact(*each)


@pytest.mark.parametrize("mlp_t_tokens", [None, 9])
def test_a_hidden_layer_of_any_size(mlp_t_tokens, monkeypatch):
    """As a patched model may have."""
    monkeypatch.setattr("path_fast.reference.blocks.inner_size", lambda *_: 555)
    (fast, plain), c, given = pair(h_cycles=2, mlp_t_tokens=mlp_t_tokens), torch.randn(2, 9, 64), torch.randn(2, 9, 11)
    runs = (gradients(fast, c, given), gradients(plain, c, given), gradients(plain.double(), c.double(), given))
    for each in zip(*runs, strict=True):
        assert_as_exact(*each)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
@pytest.mark.parametrize(
    ("width", "heads", "tokens", "mlp_t"), [(288, 4, 33, False), (54, 3, 81, False), (64, 1, 97, True)]
)
def test_narrow_formats_follow_their_emulation(instruction_set, precision, width, heads, tokens, mlp_t):
    if precision == "bf16" and not instruction_set.has_bf16:
        with pytest.raises(path_fast.BackendError, match="have no bf16 instructions"):
            path_fast.Thinker(width, heads, backend="cpu", precision="bf16")(torch.randn(1, tokens, width))
        return
    assert_follows_the_emulation(precision, width, heads, tokens, mlp_t_tokens=tokens if mlp_t else None)


@pytest.mark.parametrize(("width", "heads", "tokens"), [(64, 1, 283), (160, 1, 141), (12, 2, 1)])
def test_int8_attention_over_several_blocks_of_keys(instruction_set, width, heads, tokens):
    if not instruction_set.attention_levels:
        pytest.skip("this set attends in floats")
    assert_follows_the_emulation("int8", width, heads, tokens)


@pytest.mark.parametrize("filled", [GROUP, 6, 2])
@torch.no_grad()
def test_no_16_bit_sum_overflows_when_weights_and_activations_line_up(instruction_set, filled, monkeypatch):
    """The worst case for the bound of Cauchy and Schwarz, and with few numbers for the saturation of a pair."""
    fast, plain = pair(GROUP, 2, num_layers=1, l_cycles=1)
    pattern = torch.randn(GROUP).sign() * (torch.arange(GROUP) < filled)
    for model in (fast, plain):
        model.L_level.layers[0].self_attn.qkv_proj.weight[:] = pattern / filled
        model.L_level.layers[0].self_attn.qkv_proj.weight[::2] *= -1
    c = torch.stack([pattern, -pattern])[:, None].expand(-1, 3, -1)
    monkeypatch.setattr(
        "path_fast.engine.backends.cpu.precision.ALLOWED_ERROR", float("inf")
    )  # or such weights would stay in fp32
    fast.precision, plain.L_level, start = "int8", emulated(plain.L_level, "int8", instruction_set), (0 * c, 0 * c)
    assert relative_error(fast(c, start).state.z, plain(c, start).state.z) < 1e-2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_half_precision_tensors_and_a_think_cut_in_two(dtype):
    (fast, plain), c = pair(n_sup=2, l_cycles=1), torch.randn(2, 19, 64, dtype=dtype)
    whole = fast(c)
    assert whole.state.y.dtype == dtype
    assert_as_exact(whole.state.y, plain(c).state.y, plain(c.double()).state.y)
    assert all(map(torch.equal, whole.state, fast(c, fast(c, n_sup=1).state, n_sup=1).state))


@torch.no_grad()
def test_noise_is_gaussian_follows_the_seed_and_is_new_in_every_update(instruction_set):
    """With a tiny step size a state is the sum of its noise, whose variance shows whether the draws are independent."""
    fast, c, runs = (
        pair(70, 5, num_layers=1, l_cycles=3, step_size=1e-9, noise_scale=0.5)[0],
        torch.zeros(32, 32, 70),
        [],
    )
    for seed in (1, 1, None):
        if seed:
            torch.manual_seed(seed)
        runs.append(torch.stack(fast(c, (c, c)).state).flatten(1))
    assert torch.equal(runs[0], runs[1])
    draws = torch.cat(runs[1:]) / torch.tensor([1, 3, 1, 3]).sqrt()[:, None] / 0.5
    assert (draws.cov() - torch.eye(4)).abs().max() < 0.025  # 4 standard errors
    assert torch.stack([draws[0, :-70], draws[0, 70:], draws[0, 1:-69]]).corrcoef().triu(1).abs().max() < 0.02
    shares = torch.special.ndtr(draws[0].sort().values)
    assert (shares - torch.linspace(0, 1, len(shares))).abs().max() < 0.008  # Kolmogorov's test, at 0.1%


def learning_curve(backend, in_bf16, mlp_t):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_heads": 4, "h_cycles": 2, "l_cycles": 1, "n_sup": 1, "mlp_t": mlp_t}
    model = path_fast.TRM(11, 16, **sizes, backend=backend)
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True), []
    for batch in torch.randint(11, (100, 8, 16)):
        with torch.autocast("cpu", enabled=in_bf16):
            losses.append(torch.nn.functional.cross_entropy(model(batch).logits.mT, (batch + 1) % 11))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert model.thinker.last_backend.name == backend
    return torch.stack(losses).detach()


@pytest.mark.parametrize("in_bf16", [False, True])
@pytest.mark.parametrize("mlp_t", [False, True])
def test_a_small_model_learns_as_it_does_on_the_reference(in_bf16, mlp_t):
    ours, theirs = (learning_curve(backend, in_bf16, mlp_t) for backend in ("cpu", "reference"))
    assert ours[-1] < 0.25 * ours[0]
    assert relative_error(ours, theirs) < (0.02 if in_bf16 else 1e-3)
