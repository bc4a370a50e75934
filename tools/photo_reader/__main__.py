"""Makes the shipped photo reader from the fonts that its card lists. From the repository root:

python -m tools.photo_reader finder DATA/mnist FONT_FOLDER...
python -m tools.photo_reader reader DATA/mnist FONT_FOLDER...

Each replaces its own network in the shipped file.
"""

import argparse
import random
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from path_fast.tasks.sudoku._assets import ASSETS, PHOTO_READER_FILE, load_asset, save_asset
from path_fast.tasks.sudoku.photo._networks import HEAT_STRIDE, PITCHES, CellFinder, CellReader
from path_fast.tasks.sudoku.photo._patches import patches_of, pitch_of, rescaled

from .camera import captured
from .glyphs import Faces
from .pages import Page, draw_page

BATCH, CROP, CELLS = 8, 160, 36  # pages; pixels of each for the finder; cells of each for the reader
POOL = 3000  # pages. Drawing one takes longer than learning from it, so each update brings only one new one


def batches(faces: Faces, prepare: Callable[[Page], object | None]) -> Iterator[list]:
    fresh = filter(None, (prepare(captured(draw_page(faces))) for _ in iter(int, 1)))
    pool = deque((next(fresh) for _ in range(POOL // 10)), POOL)
    for page in fresh:
        pool.append(page)
        yield random.sample(pool, BATCH)


def recoloured(pixels: np.ndarray) -> np.ndarray:
    pixels = pixels[..., np.random.permutation(3)]
    return 255 - pixels if random.random() < 0.2 else pixels


def heat_crop(page: Page) -> tuple[np.ndarray, np.ndarray]:
    """A part of the page at any scale, and the finder's two maps for it. Their bumps fade outside its pitches."""
    least, most = PITCHES
    pitch = np.exp(random.uniform(*np.log(random.choice([(least, most)] * 4 + [(least / 3, least), (most, 5 * most)]))))
    scale = pitch / pitch_of(page.centres)
    picture = cv2.resize(page.picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    left, top = (random.randint(*sorted((0, side - CROP))) for side in picture.shape[1::-1])
    shift = np.float32([[1, 0, -left], [0, 1, -top]])
    crop = cv2.warpAffine(picture, shift, (CROP, CROP), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    offsets = rescaled(np.arange(CROP // HEAT_STRIDE), HEAT_STRIDE) - (
        rescaled(page.centres, scale).reshape(-1, 2, 1) - [[left], [top]]
    )
    across, down = np.exp(-0.5 * (offsets / (0.16 * pitch)) ** 2).transpose(1, 0, 2)
    is_middle = (np.indices(page.digits.shape) % 3 == 1).all(0).flatten() & (len(page.digits) == 9)
    bumps = np.stack([down.T @ across, down[is_middle].T @ across[is_middle]]).clip(0, 1)
    heat = np.interp(pitch, (0.7 * least, least, most, 1.4 * most), (0, 1, 1, 0)) * bumps
    turns = random.choice((0, 0, 0, 1, 2, 3))
    return recoloured(np.rot90(crop, turns)), np.rot90(heat, turns, (1, 2)).astype(np.float32)


def finder_loss(finder: nn.Module, pages: list[Page]) -> Tensor:
    crops, heat = (torch.from_numpy(np.stack(part)) for part in zip(*map(heat_crop, pages), strict=True))
    return F.binary_cross_entropy_with_logits(finder(crops.permute(0, 3, 1, 2) / 255).float(), heat)


def cut_up(page: Page) -> tuple[np.ndarray, np.ndarray] | None:
    """Cut a little off centre, as the finder would have it."""
    if len(page.digits) != 9:
        return None
    error = np.random.normal(0, random.uniform(0, 0.035), (9, 9, 2)) + np.random.normal(0, 0.025, 2)
    return patches_of(page.picture, page.centres + pitch_of(page.centres) * error), page.digits.flatten()


def reader_loss(reader: nn.Module, grids: list[tuple[np.ndarray, np.ndarray]]) -> Tensor:
    turns, patches, digits = [random.randint(1, 3) * (random.random() < 0.15) for _ in grids], [], []
    for (cells, labels), turn in zip(grids, turns, strict=True):
        chosen = np.argsort(np.random.rand(81) * np.where(labels > 0, 1, 1.5))[:CELLS]  # most blanks are easy
        patches.append(recoloured(np.rot90(cells[chosen], turn, (1, 2))))
        digits.append(labels[chosen] if turn == 0 else np.full(CELLS, -1))
    read, turned = reader(torch.from_numpy(np.stack(patches)))
    misread = F.cross_entropy(read.float().mT, torch.from_numpy(np.stack(digits)), ignore_index=-1, reduction="none")
    return misread.mean() + 0.1 * F.cross_entropy(turned.float(), torch.tensor(turns))


def train(network: nn.Module, loss_of: Callable[..., Tensor], data: Iterator[list], steps: int) -> None:
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.05, anneal_strategy="linear")
    mean = 0.0
    for step in (bar := trange(steps, mininterval=30)):
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(network, next(data))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        mean += (loss.item() - mean) / min(step + 1, 300)
        bar.set_postfix(loss=mean, refresh=False)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train one of the photo reader's networks.")
    parser.add_argument("part", choices=("finder", "reader"))
    parser.add_argument("mnist", type=Path)
    parser.add_argument("fonts", type=Path, nargs="+", help="a folder for each family")
    parser.add_argument("--steps", type=int, default=30_000)
    args = parser.parse_args()
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    cv2.setNumThreads(torch.get_num_threads())

    faces = Faces(args.fonts, args.mnist)
    if args.part == "finder":
        train(network := CellFinder(), finder_loss, batches(faces, lambda page: page), args.steps)
    else:
        train(network := CellReader(), reader_loss, batches(faces, cut_up), args.steps)
    weights, path = network.half().state_dict(prefix=f"{args.part}."), ASSETS / PHOTO_READER_FILE
    kept = load_asset(path) if path.exists() else {}
    save_asset(kept | {name: tensor.contiguous() for name, tensor in weights.items()}, path)


if __name__ == "__main__":
    main()
