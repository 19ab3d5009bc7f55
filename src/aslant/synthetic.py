"""A rendered scene for the demo: a quay, a marina, a car park and an apron. None of it is real."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from aslant.drawing import polygon
from aslant.files import replacing
from aslant.geometry.boxes import Floats, to_corners, transform
from aslant.imagery.resampling import Pixels
from aslant.labels.detections import Detections

CLASSES = ("plane", "ship", "vehicle", "storage-tank", "tennis-court")
WIDTH, HEIGHT, GSD = 1280, 720, 0.35

_FINER = 3  # it is painted this much larger, and shrunk
_TURN = np.radians(-14)  # of the whole plan
_SUN = np.array([0.8, 0.6])  # the way that shadows fall

Paint = tuple[float, float, float] | None  # None is the object's own
Part = tuple[Floats, Paint]  # in a frame where the whole object spans -0.5 to 0.5


def _slab(x0: float, x1: float, half_width: float, y: float = 0) -> Floats:
    return np.asarray(to_corners([(x0 + x1) / 2, y, x1 - x0, 2 * half_width, 0])[0])


def _mirrored(*half: float) -> Floats:
    points = np.reshape(half, (-1, 2))
    return np.vstack([points, points[::-1] * (1, -1)])


def _disc(radius: float) -> Floats:
    turns = np.linspace(0, 2 * np.pi, 40)
    return np.column_stack([radius * np.cos(turns), radius * np.sin(turns)])


_GLASS, _WHITE = (38, 44, 52), (238, 238, 234)
_HULL = _mirrored(-0.5, 0.42, -0.2, 0.5, 0.12, 0.47, 0.36, 0.27, 0.5, 0.02)
_PARTS: dict[str, list[Part]] = {
    "plane": [
        (_mirrored(0.14, 0.04, -0.13, 0.5, -0.18, 0.5, -0.08, 0.18, -0.08, 0), (205, 207, 210)),
        (_mirrored(-0.37, 0.02, -0.47, 0.19, -0.5, 0.19, -0.47, 0), (215, 216, 218)),
        *((_slab(0.05, 0.17, 0.028, y), (225, 226, 230)) for y in (-0.17, 0.17)),
        (_mirrored(-0.5, 0.01, -0.3, 0.054, 0.37, 0.054, 0.46, 0.035, 0.5, 0.005), None),
    ],
    "ship": [
        (_HULL, None),
        (_slab(-0.45, -0.22, 0.3), (168, 150, 125)),
        (_mirrored(-0.2, 0.33, 0.08, 0.31, 0.17, 0.14), (70, 82, 98)),
        (_slab(-0.2, 0.04, 0.28), _WHITE),
    ],
    "vehicle": [
        (_mirrored(-0.5, 0.3, -0.43, 0.5, 0.38, 0.5, 0.5, 0.25), None),
        (_slab(-0.36, 0.24, 0.41), _GLASS),
        (_slab(-0.24, 0.07, 0.38), None),
    ],
    "storage-tank": [(_disc(0.5), (150, 150, 146)), (_disc(0.48), None), (_disc(0.03), _GLASS)],
    "tennis-court": [
        (_slab(-0.5, 0.5, 0.5), _WHITE),
        *((_slab(-0.49, 0.49, 0.045, y), None) for y in (-0.435, 0.435)),
        *((_slab(x, x + 0.212, 0.37), None) for x in (-0.49, 0.278)),
        *((_slab(-0.268, 0.268, 0.18, y), None) for y in (-0.19, 0.19)),
        (_slab(-0.005, 0.005, 0.52), _GLASS),
    ],
}
_CAR_PAINTS = (_WHITE, _WHITE, (175, 178, 184), (48, 50, 58), (150, 42, 40), (50, 76, 130))


class _Painter:
    """Takes boxes in the plan's frame, whose origin is the middle of the scene."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.canvas = rng, np.zeros((HEIGHT * _FINER, WIDTH * _FINER, 3), np.uint8)
        self.boxes: list[Floats] = []
        self.labels: list[int] = []

    @staticmethod
    def _frame(x: float, y: float, angle: float, length: float = 1, width: float = 1) -> Floats:
        cos, sin = np.cos(angle), np.sin(angle)
        return np.array([[cos * length, -sin * width, x], [sin * length, cos * width, y]])

    def _placed(self, box: ArrayLike) -> Floats:
        x, y, length, width, angle = np.asarray(box, float)
        centre = transform(np.array([x, y]), self._frame(WIDTH / 2, HEIGHT / 2, _TURN))
        return np.array([*centre, length, width, angle + _TURN])

    def paint(self, box: ArrayLike, parts: list[Part], own: Paint, height: float = 0) -> None:
        x, y, length, width, angle = self._placed(box)
        outlines = [
            transform(points, self._frame(x, y, angle, length, width)) for points, _ in parts
        ]
        shadows = [(points + height * _SUN, (30, 36, 42)) for points in outlines] if height else []
        paints = (paint or own or _WHITE for _, paint in parts)
        for points, paint in [*shadows, *zip(outlines, paints, strict=True)]:
            corners, shift = polygon(points * _FINER)
            cv2.fillPoly(self.canvas, [corners], paint, cv2.LINE_8, shift)

    def ground(self, left: float, top: float, right: float, bottom: float, paint: Paint) -> None:
        box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0
        self.paint(box, [(_slab(-0.5, 0.5, 0.5), None)], paint)

    def add(self, name: str, box: ArrayLike, own: Paint, height: float) -> None:
        self.paint(box, _PARTS[name], own, height)
        self.boxes.append(self._placed(box))
        self.labels.append(CLASSES.index(name))

    def photograph(self) -> Pixels:
        """Shrunk, softened, and mottled at several sizes."""
        image = cv2.resize(self.canvas, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA).astype(float)
        for size, strength in ((90, 0.03), (14, 0.015), (2, 0.02)):
            noise = self.rng.normal(1, strength, (HEIGHT // size, WIDTH // size))
            image *= cv2.resize(noise, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)[..., None]
        return np.asarray(cv2.GaussianBlur(image, (3, 3), 0.5).clip(0, 255), np.uint8)


def _marina(painter: _Painter, rng: np.random.Generator) -> None:
    painter.ground(-900, -700, -270, 700, (30, 56, 66))
    painter.ground(-274, -700, -250, 700, (168, 164, 152))
    for y in (-330, -170, -10):
        painter.ground(-540, y - 4, -270, y + 4, (176, 168, 150))
        for side in (-1, 1):
            for x in (x for x in range(-528, -290, 19) if rng.random() < 0.8):
                length, angle = rng.uniform(32, 46), side * np.pi / 2 + rng.normal(0, 0.03)
                box = x, y + side * (length / 2 + 6), length, length / 3, angle
                painter.add("ship", box, _WHITE, 1)
    for x, y, length, angle in ((-470, 130, 70, 0.5), (-590, 170, 48, -1), (-380, 190, 56, 2.4)):
        painter.add("ship", (x, y, length, length / 3.4, angle), _WHITE, 1.5)


def _car_park(painter: _Painter, rng: np.random.Generator) -> None:
    painter.ground(-230, -360, 60, -70, (104, 104, 106))
    for y in (-325, -300, -235, -210, -145, -120):
        for x in range(-210, 45, 13):
            painter.ground(x - 6.8, y - 12, x - 6.2, y + 12, (190, 190, 186))
            if rng.random() < 0.6:
                angle = rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.03)
                box = x, y + rng.normal(0, 0.7), rng.uniform(19, 22), 8.6, angle
                painter.add("vehicle", box, _CAR_PAINTS[rng.integers(len(_CAR_PAINTS))], 1.5)


def _apron(painter: _Painter, rng: np.random.Generator) -> None:
    painter.ground(110, -500, 900, 600, (146, 144, 138))
    painter.ground(399, -500, 401, 600, (196, 176, 90))
    for x, y, angle in [(240, y, np.pi) for y in (-190, -50, 90, 230)] + [
        (530, -90, -0.7),
        (500, 110, 0.2),
        (440, 330, -1.5),
    ]:
        length = rng.uniform(84, 116)
        painter.add("plane", (x, y, length, 0.92 * length, angle + rng.normal(0, 0.08)), _WHITE, 4)


def render() -> tuple[Pixels, Detections]:
    """The scene, the same every time, and the objects that were drawn in it."""
    painter = _Painter(rng := np.random.default_rng(0))
    painter.ground(-900, -700, 900, 700, (86, 104, 68))
    for part in (_marina, _car_park, _apron):
        part(painter, rng)
    painter.ground(-215, -35, 45, 95, (74, 122, 92))
    for x in (-178, -116, -54, 8):
        painter.add("tennis-court", (x, 30, 88, 41, np.pi / 2), (66, 92, 138), 0)
    painter.ground(-230, 130, 60, 310, (150, 138, 116))
    for x, y in [(x, y) for x in (-180, -85, 10) for y in (178, 262)]:
        painter.add("storage-tank", (x, y, 58, 58, 0), (226, 224, 216), 7)
    return painter.photograph(), Detections.from_boxes(painter.boxes, painter.labels, CLASSES)


def write_scene(path: Path) -> None:
    """As a GeoTIFF that lies in the open sea, where the equator meets 3° east."""
    import rasterio

    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(GSD, 0, 500_000, 0, -GSD, 1000)}
    layout = {"width": WIDTH, "height": HEIGHT, "count": 3, "dtype": "uint8", "compress": "deflate"}
    with replacing(path) as draft, rasterio.open(draft, "w", "GTiff", **layout, **place) as file:
        file.write(render()[0].transpose(2, 0, 1))
        file.update_tags(TIFFTAG_IMAGEDESCRIPTION="Synthetic: rendered by aslant demo.")
