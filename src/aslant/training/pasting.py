"""Real objects, cut out and set side by side on another image's ground."""

from collections.abc import Sequence

import numpy as np

from aslant.geometry.boxes import Floats, Ints, canonical, from_corners
from aslant.geometry.overlap import overlaps
from aslant.imagery.raster import BLANK
from aslant.imagery.resampling import Pixels
from aslant.training.patches import Patch, given_objects

_SLENDER = 1.8  # a stouter object, such as an aeroplane, fills too little of its box to cut out
_LONGEST_ROW = 10
_SIZES = 0.8, 2.0  # of an object, against the length that it is pasted at


class Donors:
    """The slender objects of some patches, by class and in order of length."""

    def __init__(self, patches: Sequence[Patch]) -> None:
        self._patches = patches
        owners, corners, labels = given_objects(patches)
        boxes = from_corners(corners)
        order = np.argsort(boxes[:, 2])
        order = order[(boxes[order, 2] > _SLENDER * boxes[order, 3]) & (boxes[order, 3] >= 2)]
        members = {
            label: order[labels[order] == label] for label in range(len(patches[0].labelled))
        }
        self._classes = {label: (boxes[rows], owners[rows]) for label, rows in members.items()}

    def paste_row(
        self, pixels: Pixels, taken: Floats, label: int, length: float, rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        """Draw objects of a class abreast, clear of the boxes `taken`. Returns theirs."""
        boxes, owners = self._classes[label]
        first, last = np.searchsorted(boxes[:, 2], np.multiply(_SIZES, length))
        chosen = rng.integers(first, last, rng.integers(_LONGEST_ROW) + 1 if last > first else 0)
        sources = boxes[chosen]
        sizes = (
            sources[:, 2:4] / sources[:, 2:3] * length * rng.uniform(0.85, 1.1, (len(chosen), 1))
        )
        pitch, angle = sizes[:, 1] * rng.uniform(0.95, 1.5), rng.uniform(-np.pi, np.pi)
        steps = np.outer(
            np.cumsum(pitch) - (pitch + pitch.sum()) / 2, [-np.sin(angle), np.cos(angle)]
        )
        turns = angle + rng.normal(0, 0.03, len(chosen)) + np.pi * rng.integers(2, size=len(chosen))
        row = np.column_stack([len(pixels) * rng.uniform(0.2, 0.8, 2) + steps, sizes, turns])
        reach = np.ceil(np.hypot(*sizes.T) / 2)[:, None] + 2
        free = ((row[:, :2] >= reach) & (row[:, :2] < len(pixels) - reach)).all(1)
        free[overlaps(row, taken).first] = False
        for i in np.flatnonzero(free):
            _paste(pixels, self._patches[owners[chosen[i]]], sources[i], row[i], int(reach[i, 0]))
        return canonical(row[free]), np.full(free.sum(), label)


def _paste(pixels: Pixels, patch: Patch, source: Floats, target: Floats, reach: int) -> None:
    corner = target[:2].astype(int) - reach
    centre, turn = target[:2] - corner, target[4] - source[4]
    linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    linear *= target[2] / source[2]
    cut = patch.warped(np.column_stack([linear, centre - linear @ source[:2]]), 2 * reach, BLANK)
    y, x = np.mgrid[: 2 * reach, : 2 * reach] + 0.5 - centre[::-1, None, None]
    cos, sin = np.cos(target[4]), np.sin(target[4])
    along, across = (x * cos + y * sin) / target[2], (y * cos - x * sin) / target[3]
    # Rounded corners and a soft edge, so that no rectangle gives the object away.
    depth = (0.5 - (along**4 + across**4) ** 0.25) * target[3]
    opacity = np.clip(0.75 + depth / 1.5, 0, 1)[..., None]
    ground = pixels[corner[1] : corner[1] + 2 * reach, corner[0] : corner[0] + 2 * reach]
    ground[:] = opacity * cut + (1 - opacity) * ground
