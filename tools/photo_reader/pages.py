"""Made-up pages with a grid, as newspapers print them and as apps show them. The digits obey no rule."""

import itertools
import string
from random import choice, choices, gauss, randint, random, sample, uniform
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .glyphs import Face, Faces

Colour = tuple[int, ...]
MARGIN = 3  # cells around the grid
_BOXES = {(3, 3): 90, (4, 4): 3, (3, 4): 1, (2, 3): 4, (2, 2): 2}  # and how often each is drawn
_DIGITS = "123456789"


class Page(NamedTuple):
    picture: np.ndarray  # RGB
    centres: np.ndarray  # (side, side, 2), as OpenCV counts pixels
    digits: np.ndarray  # (side, side)
    is_paper: bool


def draw_page(faces: Faces) -> Page:
    return _Artist(faces).page()


def _any_colour() -> Colour:
    level, tint = choice((uniform(0, 70), uniform(0, 255), uniform(215, 290))), choice((0, 8, 25, 80))
    return _clipped([gauss(level, tint) for _ in "rgb"])


def _clipped(colour: list[float]) -> Colour:
    return tuple(min(255, max(0, round(part))) for part in colour)


def _mixed(one: Colour, other: Colour, share: float) -> Colour:
    return _clipped([a + share * (b - a) for a, b in zip(one, other, strict=True)])


def _contrast(one: Colour, other: Colour) -> float:
    red, green, blue = (a - b for a, b in zip(one, other, strict=True))
    return abs(0.3 * red + 0.59 * green + 0.11 * blue) + 0.15 * (max(red, green, blue) - min(red, green, blue))


def _legible_on(ground: Colour, least: float = 70) -> Colour:
    return next(colour for colour in iter(_any_colour, None) if _contrast(colour, ground) > least)


class _Artist:
    """One page's style, and the pen that draws it."""

    def __init__(self, faces: Faces) -> None:
        self.faces, self.is_paper, self.box = faces, random() < 0.4, choices([*_BOXES], [*_BOXES.values()])[0]
        self.side, self.pitch = self.box[0] * self.box[1], uniform(26, choice((44, 44, 44, 80)))
        self.ground = _clipped([gauss(225, 10)] * 3) if self.is_paper else _any_colour()
        self.ink = _clipped([uniform(0, 70)] * 3) if self.is_paper else _legible_on(self.ground, 100)
        self.face, self.height = faces.printed(), max(7, self.pitch * uniform(0.36 if self.is_paper else 0.17, 0.76))
        self.box_gap = self.pitch * uniform(0, 0.3) * (random() < 0.3 and not self.is_paper)
        places = np.arange(self.side)
        self.ys, self.xs = (self.pitch * (MARGIN + 0.5 + places) + self.box_gap * (places // n) for n in self.box)
        around = self.ground if self.is_paper or random() < 0.5 else _any_colour()
        self.picture = Image.new("RGB", [round(at[-1] + at[0]) for at in (self.xs, self.ys)], around)
        self.pen, self.cells = ImageDraw.Draw(self.picture), [*itertools.product(range(self.side), repeat=2)]

    def page(self) -> Page:
        share = choice((uniform(0.2, 0.45), uniform(0.2, 1.1)))
        digits = np.random.randint(1, 10, (self.side,) * 2) * (np.random.rand(self.side, self.side) < share)
        is_entry = np.random.rand(*digits.shape) < choice((0, 0, 0.2, 0.6))
        self._surroundings()
        grounds = self._grounds(digits * ~is_entry)
        self._board(grounds)
        self._contents(digits, is_entry, grounds)
        return Page(np.array(self.picture), np.stack(np.meshgrid(self.xs, self.ys), -1) - 0.5, digits, self.is_paper)

    def _put(self, mask: Image.Image, x: float, y: float, colour: Colour) -> None:
        self.picture.paste(colour, (round(x - mask.width / 2), round(y - mask.height / 2)), mask)

    def _square(self, x: float, y: float, side: float, rounding: float, **style: object) -> None:
        """`side` is in cells, and a `rounding` of 1 makes a disc."""
        half = self.pitch * side / 2
        corners = (round(x - half), round(y - half), round(x + half) - 1, round(y + half) - 1)
        self.pen.rounded_rectangle(corners, int(rounding * (half - 2)), **style)

    def _surroundings(self) -> None:
        """Panels, text and keypads. The board covers what strays into it."""
        width, height = self.picture.size
        for _ in range(randint(0, 9)):
            x, y, reach = uniform(-50, width), uniform(-50, height), choice((60, 400))
            corners = (x, y, x + uniform(4, reach), y + uniform(4, choice((6, 60, 300))))
            self.pen.rectangle(corners, choice((None, _any_colour())), _any_colour(), randint(0, 3))
        for _ in range(randint(0, 3)):
            size, colour, face = self.pitch * uniform(0.2, 0.7), _legible_on(self.ground), self.faces.printed()
            left, top = uniform(-100, width), choice((uniform(-20, height), 0, self.ys[-1] + self.pitch))
            for line in range(randint(1, 6)):
                x = left
                for character in choices(string.ascii_lowercase * 3 + string.ascii_uppercase + _DIGITS, k=30):
                    self._put(mask := face(character, size), x, top + 1.7 * size * line, colour)
                    x += mask.width + 1 + size * (random() < 0.2) / 2
        if not self.is_paper and random() < 0.7:
            self._keypad()
        if random() < 0.12:
            self._coordinates()
        if not self.is_paper and random() < 0.3:
            self._buttons()

    def _buttons(self) -> None:
        """A bar of them, right above the board or below it."""
        height, count, fill = self.pitch * uniform(0.5, 1.1), randint(2, 7), choice((self.ground, _any_colour()))
        away, step = self.pitch * uniform(0.55, 0.9) + height / 2, (self.xs[-1] - self.xs[0] + self.pitch) / count
        y, ink = choice((self.ys[0] - away, self.ys[-1] + away)), _legible_on(fill)
        for x in self.xs[0] - self.pitch / 2 + step * (np.arange(count) + 0.5):
            self.pen.rectangle((x - step / 2 + 1, y - height / 2, x + step / 2 - 1, y + height / 2), fill, self.ink)
            for place in range(-(reach := int(step / height) - 1), reach + 1):
                self._put(self.face(choice(string.ascii_uppercase), 0.4 * height), x + 0.4 * height * place, y, ink)

    def _coordinates(self) -> None:
        away, height = self.pitch * uniform(0.75, 1.1), self.height * uniform(0.5, 1)
        for ys, xs in ((self.ys, [self.xs[0] - away]), ([self.ys[0] - away], self.xs)):
            names = itertools.cycle(choice((_DIGITS, string.ascii_uppercase)))
            for y, x in itertools.product(ys, xs):
                self._put(self.face(next(names), height), x, y, self.ink)

    def _keypad(self) -> None:
        columns, is_below = choice((9, 9, 10, 5, 3)), random() < 0.75
        step = self.pitch * (choice((1, uniform(0.85, 1.1))) if columns > 5 else uniform(0.9, 2))
        gap, fill, rounding = self.pitch * uniform(0.55, 1.6) + step / 2, _any_colour(), choice((0, 0.3, 1))
        left, top = (self.xs[0], self.ys[-1] + gap) if is_below else (self.xs[-1] + gap, self.ys[randint(0, 3)])
        size, style = uniform(0.75, 1), {"fill": choice((fill, None)), "outline": choice((self.ink, None))}
        for key, digit in enumerate(_DIGITS):
            x, y = left + key % columns * step, top + key // columns * step
            self._square(x, y, size * step / self.pitch, rounding, **style)
            self._put(self.face(digit, self.height), x, y, self.ink)

    def _grounds(self, clues: np.ndarray) -> dict[tuple[int, int], Colour]:
        """Each cell's colour: some boxes shaded, the clues, the selected cell's units, and a few in any colour."""
        rows, columns = np.indices(clues.shape)
        band, stack, (row, column) = rows // self.box[0], columns // self.box[1], choice(self.cells)
        in_units = (rows == row) | (columns == column) | ((band == band[row, column]) & (stack == stack[row, column]))
        few = np.random.rand(*clues.shape) < 0.06
        layers = (((band + stack) % 2 == 0, 0.3, 0.3), (clues > 0, 0.3, 0.4), (in_units, 0.5, 0.3), (few, 0.7, 1.5))
        grounds = dict.fromkeys(self.cells, self.ground)
        for chosen, chance, most in layers:
            if random() < chance * (0.4 if self.is_paper else 1):
                colour, share = _any_colour(), min(0.3 if self.is_paper else 1, uniform(0.05, most))
                grounds |= {cell: _mixed(grounds[cell], colour, share) for cell in self.cells if chosen[cell]}
        return grounds

    def _board(self, grounds: dict[tuple[int, int], Colour]) -> None:
        is_tiled, half = random() < 0.25 and not self.is_paper, self.pitch / 2
        line = self.ink if self.is_paper or random() < 0.6 else _legible_on(self.ground, 15)
        grout = _mixed(self.ground, line, choice((0.06, 0.15, uniform(0.1, 1)))) if is_tiled else self.ground
        rim = half + self.pitch * choice((0, 0.05, uniform(0, 0.5)))
        self.pen.rectangle((self.xs[0] - rim, self.ys[0] - rim, self.xs[-1] + rim, self.ys[-1] + rim), grout)
        size, rounding = uniform(0.8, 0.97) if is_tiled else 1, choice((0, 0, 0.2, 0.4, 1)) * (random() < 0.6)
        for (row, column), ground in grounds.items():
            if is_tiled or ground != self.ground:
                self._square(self.xs[column], self.ys[row], size, rounding * (not self.is_paper), fill=ground)

        thin = _mixed(self.ground, line, uniform(0.25, 1) if self.is_paper else choice((0.07, 0.15, 0.3, 0.6, 1)))
        thin_width, thick_width = choice((1, 1, 1, 2)), randint(1, 4)
        has_thin, inset = random() < (0.2 if is_tiled else 0.97), half * uniform(0.1, 0.6) * (random() < 0.08)
        for row, column in self.cells if has_thin else ():
            x, y, reach = self.xs[column], self.ys[row], half - inset
            if is_tiled:
                self._square(x, y, size, rounding, outline=thin)
                continue
            if (column + 1) % self.box[1]:
                self.pen.line((x + half, y - reach, x + half, y + reach), thin, thin_width)
            if (row + 1) % self.box[0]:
                self.pen.line((x - reach, y + half, x + reach, y + half), thin, thin_width)
        if not (is_tiled and random() < 0.6):
            self._box_lines(_mixed(thin, line, choice((1, random()))), thick_width)

    def _box_lines(self, colour: Colour, width: int) -> None:
        out, has_border = self.pitch / 2 + self.box_gap / 2, self.is_paper or random() < 0.8
        ys, xs = ([*(at[::n] - out), at[-1] + out] for at, n in zip((self.ys, self.xs), self.box, strict=True))
        width = max(width, round(self.box_gap) * (random() < 0.6))
        for x in xs if has_border else xs[1:-1]:
            self.pen.line((x, ys[0], x, ys[-1]), colour, width)
        for y in ys if has_border else ys[1:-1]:
            self.pen.line((xs[0], y, xs[-1], y), colour, width)

    def _contents(self, digits: np.ndarray, is_entry: np.ndarray, grounds: dict[tuple[int, int], Colour]) -> None:
        by_hand = random() < (0.7 if self.is_paper else 0.03)
        entry_face = self.faces.handwritten() if by_hand else choice((self.face, self.face, self.faces.printed()))
        entry_height = self.pitch * uniform(0.45, 0.8) if by_hand else self.height * choice((1, 1, uniform(0.85, 1.1)))
        clue_ink = _legible_on(self.ground) if random() < 0.25 else self.ink
        entry_ink, disc = _legible_on(self.ground, 45), _any_colour()
        has_discs, marked = choice((0,) * 6 + (0.1, 0.1, 1)) * (not self.is_paper), choice((0, 0, 0, 0.1, 0.4, 1))
        has_shadows = random() < 0.06 and not self.is_paper
        shift_x, shift_y, notes = gauss(0, 0.035), gauss(0, 0.055), self._notes(entry_face if by_hand else self.face)
        if self.is_paper and random() < 0.5:
            self._back_of_the_page()
        for cell in self.cells:
            x, y, ground = self.xs[cell[1]], self.ys[cell[0]], grounds[cell]
            if random() < 0.02 and not self.is_paper:
                self._square(x, y, uniform(0.85, 1), choice((0, 0.3, 1)), outline=_any_colour(), width=randint(1, 4))
            if random() < 0.015:
                self._blemish(x, y, ground, bool(digits[cell]))
            if not digits[cell]:
                for mask, right, down in notes.of_a_cell() if random() < marked else ():
                    self._put(mask, x + right * self.pitch, y + down * self.pitch, notes.ink)
                continue
            if random() < has_discs:
                self._square(x, y, uniform(0.85, 0.92), 1, fill=(ground := disc))
            face, height, ink = (self.face, self.height, clue_ink)
            if is_entry[cell]:
                face, height, ink = entry_face, entry_height, entry_ink
            if _contrast(ink, ground) < 30 or (random() < 0.03 and not self.is_paper):
                ink = _legible_on(ground, 30)
            shake = 0.06 if by_hand and is_entry[cell] else 0.008
            x, y = x + self.pitch * gauss(shift_x, shake), y + self.pitch * gauss(shift_y, shake)
            mask = face(str(digits[cell]), height)
            if has_shadows:
                self._put(mask, x + 1, y + 2, _mixed(ground, (0, 0, 0), 0.5))
            self._put(mask, x, y, ink)

    def _blemish(self, x: float, y: float, ground: Colour, has_digit: bool) -> None:
        """A stain on paper, and in an app the caret of a text field, which is thinner and taller than a 1."""
        if self.is_paper:
            blot = Image.fromarray((np.random.rand(5, 5) ** 3 * np.outer(*[np.hanning(5)] * 2) * 200).astype(np.uint8))
            size = [round(self.pitch * uniform(0.2, 1.2)) for _ in "xy"]
            self._put(blot.resize(size), x + self.pitch * gauss(0, 0.2), y + self.pitch * gauss(0, 0.2), self.ink)
        else:
            reach = min(0.45 * self.pitch, self.height * uniform(0.62, 1))
            x += choice((-0.5, 0.5)) * self.height * has_digit
            self.pen.line((x, y - reach, x, y + reach), _legible_on(ground), 1 + (self.pitch > 50))

    def _notes(self, face: Face) -> "_Notes":
        height = min(self.pitch * uniform(0.13, 0.31), max(0.62 * self.height, 0.14 * self.pitch))
        ink = _mixed(self.ground, choice((self.ink, _legible_on(self.ground))), uniform(0.4, 1))
        return _Notes(face, height, height / self.pitch, ink, choice(("keypad",) * 4 + ("rows", "middle")))

    def _back_of_the_page(self) -> None:
        faint, face = _mixed(self.ground, self.ink, uniform(0.02, 0.14)), self.faces.printed()
        size = self.pitch * uniform(0.2, 1)
        for _ in range(randint(10, 200)):
            mask = face(choice(_DIGITS + string.ascii_letters), size).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            self._put(mask, uniform(0, self.picture.width), uniform(0, self.picture.height), faint)


class _Notes(NamedTuple):
    """Pencil marks: each in its place as on a keypad, in rows from the top, or side by side in the middle."""

    face: Face
    height: float  # in pixels
    share: float  # the same in cells
    ink: Colour
    layout: str

    def of_a_cell(self) -> list[tuple[Image.Image, float, float]]:
        """Masks, and how many cells to the right of the centre and below it they go."""
        marks = sorted(sample(range(9), choice((1, 1, 2, 2, 2, 3, 3, 4, 5, 7, 9))))
        if self.layout == "keypad":
            places = [(0.3 * (mark % 3 - 1), 0.3 * (mark // 3 - 1)) for mark in marks]
        elif self.layout == "rows":
            places = [(0.85 * self.share * (n % 4) - 0.33, 0.3 * (n // 4 - 1)) for n in range(len(marks))]
        else:
            marks = marks[:5]
            places = [(0.8 * self.share * (n - (len(marks) - 1) / 2), 0.0) for n in range(len(marks))]
        return [(self.face(_DIGITS[mark], self.height), *place) for mark, place in zip(marks, places, strict=True)]
