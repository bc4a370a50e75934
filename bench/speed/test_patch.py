"""A patched model against the same model unpatched, both compiled and graphed; and what EqR's update costs.

The host is built as TRM and its relatives build theirs: fp32 weights, bf16 activations, and a loop around a core.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import path_fast
from bench.speed.baselines import Graphed, compiled
from path_fast.reference.blocks import Block, Linear, rope_tables

pytestmark = pytest.mark.gpu

WIDTH, VOCABULARY, H_CYCLES, L_CYCLES = 512, 11, 3, 6
SHAPES = {
    "MLP-T, 768 × 81": (768, 81, True),
    "MLP-T, 768 × 97": (768, 97, True),
    "attention, 768 × 97": (768, 97, False),
}
SHAPES["attention, 64 × 916"] = (64, 916, False)


class Core(nn.Module):
    def __init__(self, mlp_t_tokens):
        super().__init__()
        self.layers = nn.ModuleList(Block(WIDTH, 8, mlp_t_tokens=mlp_t_tokens) for _ in range(2))

    def forward(self, hidden_states, input_injection, cos_sin):
        h = hidden_states + input_injection
        for layer in self.layers:
            h = layer(h, (cos_sin[0][:, :32], cos_sin[1][:, :32]))
        return h


class Host(nn.Module):
    def __init__(self, tokens, mlp_t):
        super().__init__()
        self.embed_tokens, self.lm_head = nn.Embedding(VOCABULARY, WIDTH), Linear(WIDTH, VOCABULARY)
        self.L_level = Core(tokens if mlp_t else None)
        self.register_buffer("tables", torch.stack(rope_tables(tokens, 64, torch.device("cpu"))).repeat(1, 1, 2))

    def rotary_emb(self):
        return self.tables[0], self.tables[1]

    def forward(self, inputs, y, z):
        """One supervision step."""
        x = self.embed_tokens(inputs).to(y.dtype)
        for cycle in range(H_CYCLES):
            with torch.set_grad_enabled(torch.is_grad_enabled() and cycle == H_CYCLES - 1):
                for _ in range(L_CYCLES):
                    z = self.L_level(z, y + x, cos_sin=self.rotary_emb())
                y = self.L_level(y, z, cos_sin=self.rotary_emb())
        return self.lm_head(y)


def batch_of(batch, tokens):
    return torch.randint(VOCABULARY, (batch, tokens), device="cuda"), *torch.randn(
        2, batch, tokens, WIDTH
    ).cuda().bfloat16()


def call_flops(batch, tokens, mlp_t):
    """Of one call of the core."""
    mixer = 6 * WIDTH * (256 if tokens <= 96 else 512) if mlp_t else 8 * WIDTH**2 + 4 * tokens * WIDTH
    return 2 * batch * tokens * (mixer + 6 * WIDTH * 1536)


def training_step(host, run, rate):
    optimizer = torch.optim.AdamW(host.parameters(), lr=rate, fused=True, capturable=True)

    @torch.enable_grad()
    def step(inputs, y, z):
        optimizer.zero_grad()
        loss = F.cross_entropy(run(inputs, y, z).float().mT, inputs.roll(1, 1))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


@pytest.mark.parametrize("contender", ["baseline", "path_fast"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("work", ["inference", "training step"])
def test_patched(measure, work, shape, contender):
    batch, tokens, mlp_t = SHAPES[shape]
    host, inputs = Host(tokens, mlp_t).cuda(), batch_of(batch, tokens)
    if contender == "path_fast":
        path_fast.patch(host)
    run, calls = compiled(host, fullgraph=True), H_CYCLES * (L_CYCLES + 1)
    if work == "training step":
        run, calls = training_step(host, run, 1e-5), calls + 2 * (L_CYCLES + 1)  # a backward pass counts twice
    graphed = Graphed(run)
    measure(f"patched {work}, {shape}", contender, lambda: graphed(*inputs), calls * call_flops(*SHAPES[shape]), 10)
    if contender == "path_fast":
        assert host.L_level.last_backend.name != "reference"


@pytest.mark.parametrize("mlp_t", [True, False], ids=["MLP-T", "attention"])
def test_training_follows_the_unpatched_loss_curve(benchmark, mlp_t):
    """The task is to give each token's left neighbour. The unpatched model in fp32 shows how far rounding moves it."""
    torch.manual_seed(0)
    start, (_, y, z) = Host(81, mlp_t).cuda(), batch_of(64, 81)
    batches = torch.randint(VOCABULARY, (200, 64, 81), device="cuda")

    def curve(patched, dtype):
        host = copy.deepcopy(start)
        if patched:
            path_fast.patch(host)
        step = training_step(host, host, 1e-4)
        return torch.stack([step(inputs, y.to(dtype), z.to(dtype)) for inputs in batches]).view(20, 10).mean(1)

    plain, exact = curve(False, torch.bfloat16), curve(False, torch.float32)
    patched = benchmark.pedantic(curve, (True, torch.bfloat16))
    benchmark.extra_info.update(patched=patched.tolist(), unpatched=plain.tolist(), fp32=exact.tolist())
    assert patched[-1] < patched[0]
    assert (patched - plain).abs().max() <= max(3 * (plain - exact).abs().max(), 0.02 * plain[0])


@pytest.mark.parametrize("contender", ["path_fast", "path_fast, damped and noisy"])
def test_eqr_update(measure, contender):
    update = {} if contender == "path_fast" else {"step_size": 0.95, "noise_scale": 0.01}
    thinker, (_, c, _) = path_fast.Thinker(mlp_t_tokens=81, n_sup=2, **update).cuda(), batch_of(768, 81)
    measure("EqR update, 768 × 81", contender, lambda: thinker(c), 42 * call_flops(768, 81, True), 10)
    assert thinker.last_backend.name != "reference"
