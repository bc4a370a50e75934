"""What a camera, a scaled screenshot and JPEG do to a page."""

from random import choice, randint, random, uniform

import cv2
import numpy as np

from path_fast.tasks.sudoku.photo._patches import pitch_of, rescaled

from .pages import MARGIN, Page


def captured(page: Page) -> Page:
    picture, centres, is_photo = page.picture, page.centres, page.is_paper or random() < 0.08
    if random() < 0.25:  # cut close, and continued as the finder pads a picture
        cut = round(pitch_of(centres) * (MARGIN - choice((0, uniform(0, 0.4)))))
        picture = cv2.copyMakeBorder(picture[cut:-cut, cut:-cut], *[cut] * 4, cv2.BORDER_REPLICATE)
    if is_photo:
        picture, centres = _askew(picture, centres)
    scale = choice((1, uniform(0.45, 1))) * np.array([1, choice((1, 1, 1, uniform(0.8, 1.25)))])
    picture = cv2.resize(picture, None, fx=scale[0], fy=scale[1], interpolation=cv2.INTER_AREA)
    centres = rescaled(centres, scale)
    if is_photo:
        picture = _lit(_blurred(picture, pitch_of(centres)), depth=uniform(0, 0.6), noise=uniform(0, 5))
    elif random() < 0.2:  # a gradient or a texture
        picture = _lit(picture, depth=uniform(0, 0.3), noise=choice((0, 0, 6)))
    if is_photo or random() < 0.35:
        coded = cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, randint(35, 95)))[1]
        picture = cv2.imdecode(coded, cv2.IMREAD_COLOR)
    return page._replace(picture=picture, centres=centres)


def _askew(picture: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = picture.shape[1::-1]
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    turn = cv2.getRotationMatrix2D(corners.mean(0), choice((uniform(-5, 5), uniform(-5, 5), uniform(-45, 45))), 1)
    moved = cv2.transform(corners[None], turn)[0] + np.random.normal(0, uniform(0, 0.06) * size[0], (4, 2))
    homography = cv2.getPerspectiveTransform(np.float32(corners), np.float32(moved))
    picture = cv2.warpPerspective(picture, homography, size, borderMode=cv2.BORDER_REPLICATE)
    return picture, cv2.perspectiveTransform(centres, homography)


def _blurred(picture: np.ndarray, pitch: float) -> np.ndarray:
    """Ink that spreads, a lens out of focus, a shaking hand, and the sharpening that a phone answers them with."""
    if random() < 0.2 and pitch > 28:
        picture = cv2.erode(picture, np.ones((2, 2), np.uint8))
    picture = cv2.GaussianBlur(picture, (0, 0), pitch * uniform(0.005, choice((0.03, 0.075))))
    if random() < 0.3:
        trail, (x, y) = np.zeros((9, 9), np.float32), np.random.normal(0, 0.04 * pitch, 2).round().clip(-4, 4)
        cv2.line(trail, (4 - int(x), 4 - int(y)), (4 + int(x), 4 + int(y)), 1)
        picture = cv2.filter2D(picture, -1, trail / trail.sum())
    amount = choice((0, uniform(0, 1.5)))
    return cv2.addWeighted(picture, 1 + amount, cv2.GaussianBlur(picture, (0, 0), 1.5), -amount, 0)


def _lit(picture: np.ndarray, depth: float, noise: float) -> np.ndarray:
    size, patches, grain = picture.shape[1::-1], choice((2, 3, 5, 12, 40)), choice((1, 2, 3))
    shade = 1 - depth * min(1, 6 / patches) * np.random.rand(patches, patches, 1)
    light = cv2.resize(np.float32(shade * np.random.uniform(0.8, 1, 3) * uniform(0.55, 1.15)), size)
    speckle = np.random.default_rng(randint(0, 2**32)).standard_normal((size[1] // grain, size[0] // grain), np.float32)
    haze = choice((0, uniform(0, 0.5)))
    lit = (picture * np.float32(1 - haze) + np.float32(200 * haze)) * light + cv2.resize(noise * speckle, size)[
        ..., None
    ]
    return lit.clip(0, 255).astype(np.uint8)
