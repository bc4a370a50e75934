"""The two small networks that read a photo: one finds its cells, and one reads them. Neither knows a rule."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._assets import ASSETS, PHOTO_READER_FILE, load_asset

PITCHES = (10, 26)  # pixels from cell to cell that the finder answers to
HEAT_STRIDE = 2  # pixels
PATCH = 32  # pixels of a cell, as the reader sees it


def _conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    size = 2 + stride  # an even kernel keeps a halved picture centred
    conv = nn.Conv2d(inputs, outputs, size, stride, dilation, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _local_mean(pictures: Tensor) -> Tensor:
    """Of 5 × 5 pixels. With three channels, sums of shifted views take a fraction of `avg_pool2d`'s time."""
    sums = F.pad(pictures, [2] * 4, "replicate")
    for axis in (2, 3):
        sums = functools.reduce(torch.add, (sums.narrow(axis, shift, pictures.shape[axis]) for shift in range(5)))
    return sums / 25


class CellFinder(nn.Module):
    """From RGB in [0, 1], with sides that are multiples of 8, to two maps of logits.

    They tell where a grid's cell has its centre, and where the middle one of a 3 × 3 box has.
    """

    def __init__(self) -> None:
        super().__init__()
        self.near = nn.Sequential(_conv(4, 16, 2), _conv(16, 32, 2), _conv(32, 32))
        self.far = nn.Sequential(_conv(32, 48, 2), _conv(48, 48), _conv(48, 48, dilation=2), _conv(48, 48, dilation=2))
        self.up = nn.Conv2d(48, 4 * 32, 1)
        self.head = nn.Sequential(_conv(32, 32), nn.Conv2d(32, 2 * 4, 1))

    def forward(self, pictures: Tensor) -> Tensor:
        detail = pictures - _local_mean(pictures)
        # Compressed, a pale line counts nearly as much as a black one, and the colour of the paper not at all.
        edges = detail / (detail.abs() + 0.03)
        inputs = torch.cat([edges, 4 * detail.mean(1, keepdim=True)], dim=1)
        near = self.near(inputs.contiguous(memory_format=torch.channels_last))
        return F.pixel_shuffle(self.head(near + F.pixel_shuffle(self.up(self.far(near)), 2)), 2)


class CellReader(nn.Module):
    """Reads each cell beside the others of its grid, which tell a digit from a pencil mark, or from the page's back."""

    def __init__(self) -> None:
        super().__init__()
        convs = (_conv(3, 32, 2), _conv(32, 32), _conv(32, 64, 2), _conv(64, 64), _conv(64, 64, 2))
        self.features = nn.Sequential(*convs, nn.Flatten(), nn.Linear(64 * (PATCH // 8) ** 2, 128), nn.ReLU())
        self.context = nn.Sequential(nn.Linear(2 * 128, 64), nn.ReLU())
        self.digits = nn.Sequential(nn.Linear(128 + 64, 128), nn.ReLU(), nn.Linear(128, 10))
        self.turns = nn.Linear(64, 4)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """From (grids, cells, PATCH, PATCH, 3) uint8 to logits: each cell's digit, and each grid's quarter turns.

        The digit 0 is a blank. Digits count only in a grid that is upright, and the turns are anticlockwise.
        """
        ink = patches / 255 - patches[:, :, 4:-4:2, 4:-4:2].flatten(2, 3).median(2).values[:, :, None, None] / 255
        contrast = ink[:, :, 6:-6, 6:-6].abs().amax((2, 3, 4), keepdim=True)
        usual = contrast.quantile(0.85, dim=1, keepdim=True)
        ink = (ink / (contrast + usual / 3 + 0.02)).clamp(-2, 2)
        own = self.features(ink.flatten(0, 1).permute(0, 3, 1, 2)).unflatten(0, patches.shape[:2])
        context = self.context(torch.cat([own.mean(1), own.amax(1)], dim=1))
        return self.digits(torch.cat([own, context[:, None].expand(-1, own.shape[1], -1)], dim=2)), self.turns(context)


class PhotoReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.finder, self.reader = CellFinder(), CellReader()


@functools.cache
def load_photo_reader() -> PhotoReader:
    with torch.device("meta"):
        networks = PhotoReader()
    networks.load_state_dict(load_asset(ASSETS / PHOTO_READER_FILE), assign=True)
    return networks.float().eval().requires_grad_(False)
