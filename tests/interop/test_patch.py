import copy
import functools
import pickle
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from hosts import CELLS, HOSTS, VOCABULARY, WIDTH, Core, Gated, Projection, Wrapper
from support import DEVICE, DTYPE, FUSED, ON_GPU, assert_matches, slow
from torch import nn

import path_fast
from path_fast.engine.backends import Options
from path_fast.engine.self_check import relative_error
from path_fast.kernels import ledger
from path_fast.kernels.cpu import timing


def tokens(batch=2):
    return torch.randint(VOCABULARY, (batch, CELLS)).to(DEVICE)


@pytest.fixture(params=FUSED)
def backend(request):
    return request.param


@pytest.fixture
def pair(backend):
    """Makes a patched model and its unpatched twin."""

    def make(kind="trm"):
        model = HOSTS[kind]().to(DEVICE)
        twin = copy.deepcopy(model)
        path_fast.patch(model, backend=backend)
        return model, twin

    return make


def results(model, inputs):
    """The logits, and the gradient of every weight."""
    logits = model(inputs)
    return [logits, *torch.autograd.grad(logits.square().sum(), list(model.parameters()))]


def assert_same(model, twin, inputs=None, run=results):
    inputs = tokens() if inputs is None else inputs
    with ledger.recording() as launches, timing.recording() as on_the_cpu:
        ours = run(model, inputs)
    assert launches or on_the_cpu.calls, "the kernels did not run"
    for fused, plain in zip(ours, run(twin, inputs), strict=True):
        assert relative_error(fused, plain) < 2e-5


assert_same_logits = functools.partial(assert_same, run=torch.no_grad()(lambda model, inputs: [model(inputs)]))


@pytest.mark.parametrize("kind", HOSTS)
def test_outputs_and_gradients_stay_the_same(kind, pair):
    model, twin = pair(kind)
    assert list(model.state_dict()) == list(twin.state_dict())
    assert_same(model, twin)


def test_the_report_and_the_way_back(backend):
    model, inputs = HOSTS["hrm"]().to(DEVICE), tokens()
    other, before, attributes = copy.deepcopy(model), model(inputs), set(vars(model.inner.L_level))
    random_state = torch.get_rng_state()
    path_fast.patch(model)
    report = path_fast.patch(model, backend=backend)  # a second patch changes the settings
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [core.name for core in report.replaced] == ["inner.H_level", "inner.L_level"]
    assert "inner.L_level: Core, 1 × attention with 2 heads at width 32; probe error" in str(report)
    assert type(other.inner.L_level) is Core
    model(inputs)
    assert [core.module.last_backend.name for core in report.replaced] == [backend] * 2

    assert path_fast.unpatch(model) == ["inner.H_level", "inner.L_level"]
    assert (type(model.inner.L_level), set(vars(model.inner.L_level))) == (Core, attributes)
    assert torch.equal(model(inputs), before)
    assert path_fast.unpatch(model) == []


@torch.no_grad()
def test_the_reference_is_the_models_own_code():
    model, inputs = HOSTS["trm"](), tokens().cpu()
    before = model(inputs)
    assert "backend cpu (" in str(path_fast.patch(model))
    assert "backend reference (as requested)" in str(path_fast.patch(model, backend="reference"))
    assert torch.equal(model(inputs), before)


def test_outputs_follow_the_weights_through_copies_swaps_and_loads(pair):
    model, twin = pair()
    copies, other = (copy.deepcopy(model), pickle.loads(pickle.dumps(model))), HOSTS["trm"]().to(DEVICE)
    for weight, average in zip(model.parameters(), other.parameters(), strict=True):
        weight.data.copy_(average.data)
    assert_same_logits(model, other)
    for each in copies:
        assert_same_logits(each, twin)
    model.load_state_dict(copy.deepcopy(twin.state_dict()), assign=True)
    assert_same(model, twin)


@pytest.mark.parametrize(
    ("kind", "order"), [("eqr", "patch first"), slow("trm mlp_t", "compile first"), slow("trm", "core")]
)
def test_torch_compile_in_either_order(kind, order, backend):
    torch.compiler.reset()
    model = HOSTS[kind]().to(DEVICE)
    twin, compile = copy.deepcopy(model), functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
    if order == "patch first":
        path_fast.patch(model, backend=backend)
    if order == "core":
        model.inner.L_level = compile(model.inner.L_level)
    else:
        model = compile(model)
    if order != "patch first":
        model(tokens())  # what was compiled before the patch must not be used after it
        path_fast.patch(model, backend=backend)
    assert_same(model, twin)
    for each in (model, twin):
        for weight in each.parameters():
            weight.data.mul_(0.5)
    assert_same(model, twin)
    if order != "patch first":  # there the model's own code has been compiled already
        path_fast.unpatch(model)
        with ledger.recording() as launches, timing.recording() as on_the_cpu:
            model(tokens())
        assert not launches
        assert not on_the_cpu.calls


def test_autocast_sets_the_dtype_of_the_kernels(pair):
    (model, twin), inputs, seen = pair(), tokens(), set()
    model.inner.L_level.register_forward_hook(lambda _, __, out: seen.add(out.dtype))
    with torch.autocast(DEVICE.type, DTYPE):
        ours = results(model, inputs)
    assert seen == {torch.float32}
    exact, low = results(copy.deepcopy(twin).double(), inputs), results(twin.to(DTYPE), inputs)
    for fused, plain, truth in zip(ours, low, exact, strict=True):
        assert 1e-5 < relative_error(fused, truth) < 2 * relative_error(plain, truth)


def test_distributed_data_parallel(tmp_path, backend):
    model, inputs = HOSTS["trm"]().to(DEVICE), tokens()
    twin = copy.deepcopy(model)
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        assert path_fast.patch(wrapped, backend=backend).replaced[0].name == "module.inner.L_level"
        for each in (wrapped, twin) * 2:  # DDP complains in the second step of a weight that the first left out
            each(inputs).square().sum().backward()
    finally:
        dist.destroy_process_group()
    assert model.inner.L_level.last_backend.name == backend
    assert (
        max(relative_error(a.grad, b.grad) for a, b in zip(model.parameters(), twin.parameters(), strict=True)) < 2e-5
    )


@pytest.mark.slow
def test_training_follows_the_unpatched_loss_curve(pair):
    inputs, curves = tokens(2), []
    for model in pair("trm mlp_t"):
        optimizer, losses = torch.optim.Adam(model.parameters(), lr=3e-3), []
        for _ in range(8):
            losses.append(F.cross_entropy(model(inputs).mT, inputs.flip(1)))
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        curves.append(torch.stack(losses))
    assert curves[0][-1] < 0.5 * curves[0][0]
    torch.testing.assert_close(*curves, rtol=1e-3, atol=0)


@torch.no_grad()
def test_results_of_any_batch_belong_to_the_caller(pair):
    model, twin = pair("trm mlp_t")
    batches = [tokens(batch) for batch in (1, 7, 768 if ON_GPU else 9, 7, 0)]
    kept = [model(inputs) for inputs in batches]
    assert all(relative_error(logits, twin(inputs)) < 2e-5 for logits, inputs in zip(kept, batches, strict=True))


@torch.no_grad()
def test_eqr_noise_follows_the_live_setting_and_the_seed(backend):
    model = HOSTS["eqr"]().to(DEVICE)
    core, tables = model.inner.L_level, model.inner.rotary_emb()
    core.noise_scale = 0.01
    path_fast.patch(model, backend=backend)
    x, draws = torch.randn(4, CELLS, WIDTH, device=DEVICE), []
    for core.noise_scale, seed in ((0.0, 1), (0.5, 1), (0.5, 1), (0.5, 2)):
        torch.manual_seed(seed)
        draws.append(core(x, x, cos_sin=tables))
    assert torch.equal(draws[1], draws[2])
    noise = (torch.stack(draws[2:]) - draws[0]).flatten(1) / 0.5
    assert (noise.cov() - torch.eye(2, device=DEVICE)).abs().max() < 0.2  # 4 standard errors


class ConvGated(Gated):
    def __init__(self):
        super().__init__(WIDTH)
        self.dwconv = nn.Conv1d(128, 128, 3, groups=128)


class Dropping(Gated):
    def forward(self, x):
        return F.dropout(super().forward(x), 0.1, self.training)


class SingleState(Core):
    def forward(self, hidden_states, **kwargs):
        return super().forward(hidden_states, 0, **kwargs)


class Halved(Core):
    def forward(self, hidden_states, input_injection, **kwargs):
        return super().forward(hidden_states, input_injection, **kwargs).lerp(hidden_states, 0.01)


def other_gate_behind_zeros(core):
    core.layers[0].mlp.activation = F.gelu
    nn.init.zeros_(core.layers[0].mlp.down_proj.weight)


def with_dropout(core):
    core.layers[0].mlp.__class__ = Dropping
    core.eval()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda core: setattr(core.layers[0], "mlp", ConvGated()), "its ConvGated has layers.0.mlp.dwconv"),
        (lambda core: setattr(core, "__class__", SingleState), r"\(SingleState\).* takes no input injection"),
        (lambda core: setattr(core, "__class__", Halved), r"\(Halved\).* differs from a TRM by"),
        (lambda core: setattr(core.layers[0].self_attn, "causal", True), "differs from a TRM"),
        (lambda core: setattr(core, "noise_scale", 0.1), "its noise is not a standard normal"),
        (lambda core: setattr(core.layers[0].self_attn, "qkv_proj", Projection(WIDTH, 64)), "as many keys and values"),
        (lambda core: core.layers[0].mlp.register_forward_hook(print), "layers.0.mlp has a hook"),
        (lambda core: core.to("meta"), "meta device"),
        (other_gate_behind_zeros, "differs from a TRM"),
        (with_dropout, "in training mode it differs"),
    ],
)
def test_a_look_alike_is_refused_by_name(change, cause):
    model = HOSTS["hrm"]()
    change(model.inner.L_level)
    with pytest.raises(path_fast.PatchError, match=f"inner.L_level .*{cause}"):
        path_fast.patch(model)
    assert type(model.inner.H_level) is Core  # not even the core that fits is changed


def test_what_has_no_core_or_no_backend_is_refused():
    with pytest.raises(path_fast.PatchError, match="Linear has no core"):
        path_fast.patch(nn.Linear(2, 2))
    with pytest.raises(path_fast.BackendError, match="backend 'cuda' cannot run"):
        path_fast.patch(Wrapper(L_level=Core()), backend="cuda")


def test_what_comes_after_the_patch_is_never_skipped(pair):
    model, _ = pair("trm mlp_t")
    core, x = model.inner.L_level, torch.zeros(1, CELLS + 1, WIDTH, device=DEVICE)
    with pytest.raises(ValueError, match=r"takes \(batch, 6, 32\), got \(1, 7, 32\)"):
        core(x, x, cos_sin=None)
    with pytest.raises(path_fast.BackendError, match="arguments besides cos_sin"):
        core(x, x, mask=None)
    core.layers[0].mlp.down_proj.lora = Projection(64, WIDTH)
    with pytest.raises(path_fast.BackendError, match=r"down_proj\.lora is of the unknown class Projection"):
        model(tokens())


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["trm mlp_t", "eqr"])
@torch.no_grad()
def test_the_hosts_cuda_graphs(kind, pair):
    (model, twin), inputs, graph = (each.to(DTYPE) for each in pair(kind)), tokens(), torch.cuda.CUDAGraph()
    model(inputs)
    with torch.cuda.graph(graph):
        logits = model(inputs)
    for each in (model, twin):
        for weight in each.parameters():
            weight.data.mul_(0.5)
    graph.replay()
    assert_matches(logits, lambda twin: twin(inputs), twin)
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    for _ in range(3):
        assert_matches(compiled(inputs), lambda twin: twin(inputs), twin)


class Adapted(Projection):
    """A LoRA layer that subclasses the host's own."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.low, self.high = nn.Parameter(torch.randn(inputs, 2)), nn.Parameter(torch.randn(2, outputs))

    def forward(self, x):
        return super().forward(x) + x @ self.low @ self.high


def test_a_lora_that_comes_after_the_patch_is_in_results_and_gradients(pair):
    (model, twin), inputs = pair(), tokens()
    model.inner.L_level.layers[0].mlp.down_proj = Adapted(64, WIDTH).to(DEVICE)
    twin.inner.L_level.layers[0].mlp.down_proj = copy.deepcopy(model.inner.L_level.layers[0].mlp.down_proj)
    with pytest.raises(path_fast.BackendError, match="down_proj is of the unknown class Adapted"):
        model(inputs)
    model.inner.L_level.fused_settings = replace(model.inner.L_level.fused_settings, options=Options())
    with pytest.warns(path_fast.SlowPathWarning, match="down_proj is of"):
        assert all(map(torch.equal, results(model, inputs), results(twin, inputs)))
