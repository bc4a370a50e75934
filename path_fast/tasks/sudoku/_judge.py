"""The classifier that reads a painted grid."""

import torch
from torch import Tensor, nn

from ._assets import ASSETS, JUDGE_FILE, load_asset
from ._glyphs import CELL_SIZE, IMAGE_SIZE, split_cells, to_usual_size

# A cell has ink when this many pixels are this much brighter than its darkest one.
_INK_PIXELS = 4
_INK_CONTRAST = 0.25
_IMAGES_PER_CHUNK = 16


def _conv_block(in_channels: int, out_channels: int) -> list[nn.Module]:
    return [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels), nn.ReLU()]


class Judge(nn.Module):
    """Maps cells (n, 1, 16, 16) to logits (n, 9), where class k is the digit k + 1."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_conv_block(1, 32),
            *_conv_block(32, 32),
            nn.MaxPool2d(2),
            *_conv_block(32, 64),
            *_conv_block(64, 64),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(1024, 256),
            nn.ReLU(),
            nn.Linear(256, 9),
        )

    def forward(self, cells: Tensor) -> Tensor:
        from ...engine.sequential import run_sequential  # only here: making and checking puzzles needs no engine

        return run_sequential(self.layers, cells)

    @torch.no_grad()
    def read(self, images: Tensor) -> Tensor:
        """The digits in images (n, 1, 144, 144), as (n, 81) int64 on the CPU.

        Images are in [0, 1], or 0 to 255 as uint8. A cell without ink, or with a NaN or infinity, reads as 0.
        """
        if images.shape[1:] != (1, IMAGE_SIZE, IMAGE_SIZE):
            raise ValueError(f"expected images of shape (n, 1, {IMAGE_SIZE}, {IMAGE_SIZE}), got {tuple(images.shape)}")
        return torch.cat([self._read_chunk(chunk) for chunk in images.split(_IMAGES_PER_CHUNK)]).cpu()

    def _read_chunk(self, images: Tensor) -> Tensor:
        cells = split_cells(images.to(next(self.parameters())))
        return read_cells(self, cells / 255 if images.dtype == torch.uint8 else cells).view(len(images), 81)


def read_cells(judge: Judge, cells: Tensor, digits: int = 9) -> Tensor:
    """Which of the first `digits` digits each cell (n, 1, size, size) shows."""
    pixels = cells.flatten(1)
    finite = pixels.amin(1).isfinite() & pixels.amax(1).isfinite()  # both pass on a NaN
    cells = cells.nan_to_num()
    cells = (cells if cells.shape[2:] == (CELL_SIZE, CELL_SIZE) else to_usual_size(cells)).clamp_(0, 1)
    pixels = cells.detach().flatten(1)
    inked = (pixels - pixels.amin(1, keepdim=True)).gt_(_INK_CONTRAST).sum(1) >= _INK_PIXELS  # floats sum faster
    return torch.where(finite & inked, judge(cells)[:, :digits].argmax(dim=1) + 1, 0)


def load_judge() -> Judge:
    """The shipped judge, in fp32 and eval mode on the CPU."""
    # Random initial weights would advance the caller's global generator.
    with torch.device("meta"):
        judge = Judge()
    judge.load_state_dict(load_asset(ASSETS / JUDGE_FILE), assign=True)
    return judge.float().eval()
