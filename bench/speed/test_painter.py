"""One guided Painter step: the adapter and the UNet for both branches."""

import pytest
import torch

from bench.speed.baselines import BaselineDenoiser, PaperSolver
from bench.speed.contenders import CONTENDERS, OURS, SAVINGS
from path_fast.engine.denoiser import GUIDED, NULL
from path_fast.sampling.flops import count_parts

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("contender", [*CONTENDERS, SAVINGS])
@pytest.mark.parametrize("batch", [1, 256])
def test_painter_step(measure, held, pipe, contender, batch):
    logits, x_t = (torch.randn(batch, *shape).to(pipe.thinker.H_init) for shape in ((81, 11), (1, 144, 144)))
    t, parts = torch.tensor([50], device=pipe.device), count_parts(pipe.steering, pipe.painter)

    if contender in ("eager", "baseline"):
        paint = PaperSolver(pipe, eager=contender == "eager").paint
        flops = 2 * batch * (parts.adapter + parts.descend + parts.ascend)

        def step():
            return [paint(logits, x_t, t).float() for _ in (GUIDED, NULL)]
    else:
        if contender == SAVINGS:
            denoiser = BaselineDenoiser(pipe, pool=None)
        else:
            denoiser = held.enter_context(pipe.run_on(OURS[contender])._denoiser(batch))
        flops = (batch + 1) * parts.adapter + batch * (parts.descend + 2 * parts.ascend)

        def step():
            denoiser.steer(GUIDED, logits)
            denoiser.steer(NULL, logits[:1])
            return [picture.float() for picture in denoiser.paint(x_t, t)]

    measure(f"Painter step, {batch}", contender, step, flops, rounds=3 if contender == "eager" else 10)
