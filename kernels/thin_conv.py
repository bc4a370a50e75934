"""A 3 × 3 convolution of a picture with few channels, whose whole window is one short product."""

import triton
import triton.language as tl
from torch import Tensor, nn

from .features import load_channels, store_pixels
from .launch import await_inputs, launch
from .silu import silu


@triton.jit
def painter_thin_conv(
    picture_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUT_CHANNELS: tl.constexpr,
    POOL: tl.constexpr,
    TERMS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    OUT_WIDTH: tl.constexpr = WIDTH // POOL
    pixel, image = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(1)
    term = tl.arange(0, TERMS)
    plane_ptr = picture_ptr + (image.to(tl.int64) * CHANNELS + term[None, :] // 9) * HEIGHT * WIDTH
    real = term < 9 * CHANNELS
    await_inputs(DEPENDENT)
    weight_offset = tl.arange(0, OUT_CHANNELS)[None, :] * 9 * CHANNELS + term[:, None]
    weight, bias = tl.load(weight_ptr + weight_offset, real[:, None], other=0.0), load_channels(bias_ptr, OUT_CHANNELS)

    out = tl.full((TILE, OUT_CHANNELS), -float("inf"), tl.float32)
    for corner in range(POOL * POOL):  # unrolled, it would spill
        y = pixel // OUT_WIDTH * POOL + corner // POOL + term[None, :] % 9 // 3 - 1
        x = pixel % OUT_WIDTH * POOL + corner % POOL + term[None, :] % 3 - 1
        inside = real[None, :] & (y >= 0) & (y < HEIGHT) & (x >= 0) & (x < WIDTH)
        value = tl.dot(tl.load(plane_ptr + y * WIDTH + x, inside, other=0.0), weight, input_precision="ieee") + bias
        # SiLU is not monotonic, so it cannot wait until after the maximum.
        out = value if POOL == 1 else tl.maximum(out, silu(value, weight.dtype), tl.PropagateNan.ALL)
    store_pixels(out_ptr, image, pixel, HEIGHT // POOL * OUT_WIDTH, out)


def thin_conv(layer: nn.Conv2d, picture: Tensor, silu_and_pool: bool = False) -> Tensor:
    """A contiguous (batch, channels, height, width) picture in, channels last out. Nothing unpooled is stored."""
    batch, channels, height, width = picture.shape
    pool, tile = 2 if silu_and_pool else 1, 64
    out = picture.new_empty(batch, height // pool, width // pool, layer.out_channels)
    launch(
        painter_thin_conv,
        (triton.cdiv(out.shape[1] * out.shape[2], tile), batch),
        out.device,
        *(picture, layer.weight.contiguous(), layer.bias, out),
        HEIGHT=height,
        WIDTH=width,
        CHANNELS=channels,
        OUT_CHANNELS=layer.out_channels,
        POOL=pool,
        TERMS=max(16, triton.next_power_of_2(9 * channels)),
        TILE=tile,
    )
    return out
