import pytest
import torch
from small_model import pictures, small_model

from path_fast.reference import Adapter, painter


@torch.no_grad()
def test_an_untrained_adapter_leaves_the_stock_unet_unchanged():
    unet, x_t, t = small_model().painter, pictures(2), torch.tensor([7, 80])
    adapter = Adapter(image_size=16, widths=(32, 64), layers_per_block=1)
    trunk, controls = painter.descend(unet, x_t, t), adapter(torch.randn(2, 4, 11))
    assert torch.equal(painter.ascend(unet, trunk, controls, torch.zeros(1, 64)), unet(x_t, t).sample)


@pytest.mark.parametrize("bridge", ["softmax", "normalized", "logits"])
@torch.no_grad()
def test_the_logits_steer_the_picture(bridge):
    pipe, x_t, t = small_model(bridge=bridge), pictures(1), torch.tensor([50])
    one, other = (painter.paint(pipe.painter, pipe.steering.adapter, torch.randn(1, 4, 11), x_t, t) for _ in range(2))
    assert (one - other).abs().mean() > 1e-3
