"""A guided Painter step beside each peer, in each precision."""

import copy
import functools
import itertools

import pytest
import torch
from torch import nn

import path_fast
from bench.speed.cpu import peers
from bench.speed.cpu.conftest import Contender
from path_fast.engine.denoiser import GUIDED, NULL
from path_fast.engine.self_check import relative_error
from path_fast.reference import painter
from path_fast.sampling.flops import count_parts


class GuidedStep(nn.Module):
    """Like ours, it is channels last, keeps its controls, and shares the down path between the branches."""

    def __init__(self, pipe, logits):
        super().__init__()
        self.unet, self.timestep_mlp = copy.deepcopy(pipe.painter), copy.deepcopy(pipe.steering.adapter.timestep_mlp)
        branches = (pipe.steering.adapter(each) for each in (logits, -logits[:1]))
        self.controls = nn.ModuleList(nn.ParameterList([*skips, mid]) for skips, mid in branches)
        self.to(memory_format=torch.channels_last).requires_grad_(False)

    def forward(self, x_t, t):
        trunk, mid_shift = painter.descend(self.unet, x_t, t), self.timestep_mlp(t)
        branches = (painter.Controls([*each][:-1], each[-1]) for each in self.controls)
        return torch.cat([painter.ascend(self.unet, trunk, controls, mid_shift) for controls in branches])


@pytest.mark.parametrize("batch", [1, 4])
def test_guided_step(in_turns, held, batch, tmp_path, quick):
    pipe = path_fast.load_pipeline("cpu", name="sudoku-path")
    logits, given = torch.randn(batch, 81, 11), (torch.randn(batch, 1, 144, 144), torch.tensor([50]))
    plain, steps = GuidedStep(pipe, logits), {}
    for peer in itertools.chain(peers.in_pytorch(plain), () if quick else peers.exported(plain, [given], tmp_path)):
        steps[peer.name] = functools.partial(peer.load(), *map(peer.taking, given)), peer.precision
    for precision in peers.precisions():
        denoiser = held.enter_context(pipe.run_on("cpu", precision=precision)._denoiser(batch))
        assert pipe.last_backend.reason.endswith(precision)
        denoiser.steer(GUIDED, logits)
        denoiser.steer(NULL, -logits[:1])
        steps[f"path_fast, {precision}"] = lambda denoiser=denoiser: torch.cat(denoiser.paint(*given)), precision

    exact, contenders = plain(*given), {}
    for name, (step, precision) in steps.items():
        step()
        error = float(f"{relative_error(torch.as_tensor(step()), exact):.1e}")
        contenders[name] = Contender(step, {"precision": precision, "error": error})
    flops = count_parts(pipe.steering, pipe.painter)
    in_turns(f"guided Painter step, batch {batch}", contenders, 7, batch * (flops.descend + 2 * flops.ascend))
