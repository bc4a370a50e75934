"""The encoder, the adapter and the Painter on the CPU's kernels."""

import copy

import pytest
import torch
import torch.nn.functional as F
from diffusers import UNet2DModel
from small_model import pictures, small_model
from torch import nn

import path_fast
from path_fast import Schedule
from path_fast.engine.denoiser import GUIDED, NULL, Denoiser
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library, timing
from path_fast.kernels.cpu.painter import PainterKernels
from path_fast.kernels.pictures import Joined, Shortcut
from path_fast.sampling import Steering

pytestmark = pytest.mark.usefixtures("poisoned")

WINOGRAD_ERROR = 3e-6  # its transforms round several times as much as a plain convolution does


def first(picture):
    return picture.permute(0, 3, 1, 2).double()


def assert_close(ours, exact, allowed=WINOGRAD_ERROR):
    assert first(ours).shape == exact.shape
    assert relative_error(first(ours), exact) < allowed


@pytest.fixture
def kernels(instruction_set):
    with torch.no_grad():
        yield PainterKernels(library.current())


@pytest.mark.parametrize(("height", "width"), [(1, 2), (9, 9), (26, 51)])
@pytest.mark.parametrize(
    ("inputs", "outputs", "side", "stride"),
    [(1, 32, 3, 1), (3, 19, 5, 1), (11, 64, 3, 1), (32, 3, 3, 1), (64, 32, 3, 2), (96, 32, 1, 1)],
)
def test_a_convolution_and_its_moments(kernels, height, width, inputs, outputs, side, stride):
    layer, x = nn.Conv2d(inputs, outputs, side, stride, side // 2), torch.randn(2, height, width, inputs)
    out, exact = kernels.conv(layer, Joined(x)), copy.deepcopy(layer).double()(first(x))
    assert_close(out.values, exact)
    assert relative_error(out.moments.sum(1), torch.stack([exact.sum((2, 3)), exact.square().sum((2, 3))], 1)) < 1e-5


def test_a_side_without_a_kernel_is_refused(kernels):
    with pytest.raises(ValueError, match="side 7"):
        kernels.conv(nn.Conv2d(1, 32, 7, padding=3), Joined(torch.randn(1, 9, 9, 1)))


@pytest.mark.parametrize("side", [3, 9, 28])
def test_small_pictures_that_share_a_task_come_out_as_they_do_alone(kernels, side):
    layer, norm, x = nn.Conv2d(32, 32, 3, padding=1), nn.GroupNorm(8, 32), torch.randn(41, side, side, 32)

    def resnet(x):
        return kernels.conv(layer, Joined(x), kernels.group_affine(norm, side**2, kernels.measure(x), None), residual=x)

    for together, *alone in zip(resnet(x), *map(resnet, x.split(1)), strict=True):
        assert torch.equal(together, torch.cat(alone))


@pytest.mark.parametrize("controls", [1, 2])
def test_all_that_a_resnet_fuses(kernels, controls):
    conv, shortcut, norm = nn.Conv2d(96, 32, 3, padding=1), nn.Conv2d(96, 32, 1, bias=False), nn.GroupNorm(32, 96)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    x, skip, control, time = (
        torch.randn(2, 27, 30, 64),
        torch.randn(2, 27, 30, 32),
        torch.randn(controls, 27, 30, 32),
        torch.randn(1, 32),
    )
    source, affine = (
        Joined(x, skip, control),
        kernels.group_affine(norm, 27 * 30, kernels.measure(x), kernels.measure(skip, control)),
    )
    with_shortcut = kernels.conv(conv, source, affine, extra_bias=time, shortcut=Shortcut(source, shortcut.weight))
    with_residual = kernels.conv(conv, source, affine, residual=skip)
    joined = first(torch.cat([x, skip + control], 3))
    exact = conv.double()(F.silu(norm.double()(joined)))
    assert_close(with_shortcut.values, exact + time[..., None, None] + shortcut.double()(joined))
    assert_close(with_residual.values, exact + first(skip))


@pytest.mark.parametrize("side", [5, 27])
def test_enlarging_and_pooling(kernels, side):
    layer, x = nn.Conv2d(32, 32, 3, padding=1), 3 * torch.randn(2, side, side, 32)
    enlarged, pooled = (
        kernels.conv(layer, Joined(x), upsample=True),
        kernels.pooled_convs([layer], x.permute(0, 3, 1, 2)),
    )
    assert_close(enlarged.values, layer.double()(F.interpolate(first(x), scale_factor=2)))
    assert_close(pooled, F.max_pool2d(F.silu(layer(first(x))), 2))


@pytest.mark.parametrize(("side", "size", "channels"), [(9, 144, 11), (5, 7, 24), (6, 4, 1)])
def test_enlarging_a_code(kernels, side, size, channels):
    code = torch.randn(2, channels, side, side)
    assert_close(kernels.enlarge(code, size), F.interpolate(code.double(), size, mode="bilinear"), 1e-6)


def test_linear_layers_side_by_side_on_a_norm(kernels):
    layers, norm, x = [nn.Linear(64, 32), nn.Linear(64, 64)], nn.GroupNorm(8, 64), torch.randn(2, 5, 7, 64)
    ours = kernels.linear(layers, x, kernels.group_affine(norm, 35, kernels.measure(x), None))
    normalized = norm.double()(first(x)).permute(0, 2, 3, 1)
    assert_close(ours, first(torch.cat([layer.double()(normalized) for layer in layers], 3)), 5e-7)


@pytest.mark.parametrize(("tokens", "heads", "head_dim"), [(81, 8, 8), (35, 1, 64)])
def test_attention(kernels, tokens, heads, head_dim):
    qkv = torch.randn(2, tokens, 3, heads, head_dim)
    exact = F.scaled_dot_product_attention(*qkv.double().permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
    assert relative_error(kernels.attention(qkv), exact) < 5e-7


def guided_step(denoiser, puzzle, x_t, logits):
    t = torch.tensor([35])
    denoiser.steer(GUIDED, logits)
    denoiser.steer(NULL, -logits[:1])
    return denoiser.encode(puzzle, x_t, t), torch.stack(denoiser.paint(x_t, t))


@pytest.mark.parametrize(
    ("make", "batch"), [(small_model, 3), (lambda: path_fast.load_pipeline("cpu", name="sudoku-path"), 1)]
)
@torch.no_grad()
def test_a_whole_denoiser(make, batch):
    pipe = make().run_on("cpu")
    inputs = (
        *torch.randn(2, batch, *pipe.steering.picture_shape),
        3 * torch.randn(batch, pipe.steering.encoder.length, 11),
    )
    with pipe._denoiser(batch) as denoiser, timing.recording() as recorded:
        ours = guided_step(denoiser, *inputs)
    assert recorded.calls["the Painter's attention"] == 1  # both branches share the down path
    assert "runs as it is" not in pipe.report()
    parts = (copy.deepcopy(part).double() for part in (pipe.steering.encoder, pipe.steering.adapter, pipe.painter))
    exact = guided_step(Denoiser(*(nn.Module.double(part) for part in parts)), *(tensor.double() for tensor in inputs))
    assert max(map(relative_error, ours, exact)) < WINOGRAD_ERROR


def solve(pipe, puzzles):
    return pipe(puzzles, Schedule((1, 0)), generator=torch.Generator().manual_seed(0)).images


def test_pictures_follow_the_weights_and_not_the_threads(threads):
    pipe, puzzles = small_model().run_on("cpu"), pictures(2)
    before = solve(pipe, puzzles)
    threads(3)
    assert relative_error(solve(pipe, puzzles), before) < 1e-5
    pipe.painter.up_blocks[0].resnets[0].conv1.weight.data.neg_()
    assert relative_error(after := solve(pipe, puzzles), before) > 1e-2
    assert relative_error(after, solve(pipe.run_on("reference"), puzzles)) < 1e-4


@pytest.mark.filterwarnings("error::path_fast.SlowPathWarning")
@pytest.mark.parametrize("patch", [2, 4])
def test_a_painter_of_coloured_patches_leaves_nothing_to_plain_pytorch(patch):
    kinds = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = UNet2DModel(
        16 // patch, *[3 * patch**2] * 2, block_out_channels=(32, 64), layers_per_block=1, **kinds
    ).eval()
    thinker = {"grid": 2, "hidden_size": 32, "num_heads": 2, "h_cycles": 1, "l_cycles": 1, "encoder_widths": (32,)}
    steering = Steering.for_painter(unet, painter_patch=patch, puzzle_pixels=True, **thinker).eval()
    for parameter in steering.adapter.zero_convs.parameters():
        nn.init.normal_(parameter, std=0.2)
    pipe, puzzles = path_fast.PaThPipeline(steering, unet, small_model().scheduler), torch.rand(2, 3, 16, 16)
    ours = solve(pipe.run_on("cpu"), puzzles)
    assert relative_error(ours, solve(pipe.run_on("reference"), puzzles)) < 1e-4


def test_a_hook_in_the_painter_is_honoured_with_a_warning():
    pipe, puzzles = small_model(), pictures(1)
    pipe.painter.conv_out.register_forward_hook(lambda _, __, out: 0 * out + 0.25)
    with pytest.warns(path_fast.SlowPathWarning, match="plain PyTorch for encoder, adapter, painter"):
        assert solve(pipe, puzzles).std() < 0.05
    assert pipe.last_backend == ("reference", "painter.conv_out has a hook")
    assert pipe.thinker.last_backend.name == "cpu"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.filterwarnings("ignore::path_fast.SlowPathWarning")
def test_narrow_kernels_around_blocks_that_run_as_they_are(dtype):
    kinds = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    unet = UNet2DModel(16, 1, 1, block_out_channels=(32, 64), layers_per_block=1, **kinds).eval()
    steering = Steering.for_painter(unet, grid=2, hidden_size=32, num_heads=2, encoder_widths=(32,)).eval()
    pipe = path_fast.PaThPipeline(steering, unet, small_model().scheduler).run_on("cpu", precision="int8")
    given = (*torch.randn(2, 2, 1, 16, 16), torch.randn(2, 4, steering.adapter.in_channels))
    with torch.no_grad():
        exact = guided_step(pipe._plain_denoiser(), *given)
        for part in (steering, unet):
            nn.Module.to(part, dtype)
        with pipe._denoiser(2) as denoiser:
            ours = guided_step(denoiser, *(each.to(dtype) for each in given))
    assert "runs as it is" in pipe.report()
    assert {each.dtype for each in ours} == {dtype}
    assert max(map(relative_error, ours, exact)) < 0.04
