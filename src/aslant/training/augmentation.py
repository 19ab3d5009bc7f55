"""One training crop: a single affine warp of a scene, and its objects under the same warp."""

import cv2
import numpy as np

from aslant.geometry.boxes import Floats, Ints, canonical, from_corners, transform
from aslant.geometry.overlap import trim
from aslant.imagery.raster import BLANK, Pixels
from aslant.networks.matching import IGNORED
from aslant.training.recipe import Recipe

_VISIBLE = 0.3  # an object with less of itself in the crop is neither taught nor background


def random_view(centre: Floats, recipe: Recipe, rng: np.random.Generator) -> Floats:
    """A `(2, 3)` matrix from scene to crop, turned, mirrored and zoomed about `centre`."""
    angle = rng.uniform(-np.pi, np.pi) if rng.random() < recipe.rotate else 0.0
    cos, sin = np.cos(angle), np.sin(angle)
    mirror = rng.choice([-1, 1], 2) if recipe.flip else 1
    linear = np.array([[cos, -sin], [sin, cos]]) * mirror * recipe.zoom ** rng.uniform(-1, 1)
    return np.column_stack([linear, recipe.crop / 2 - linear @ centre])


def warp_pixels(pixels: Pixels, matrix: Floats, side: int) -> Pixels:
    # Only the part in view is passed on, since OpenCV cannot warp from 32,767 pixels up.
    frame = np.array([[0.0, 0], [side, 0], [side, side], [0, side]])
    seen = transform(frame, np.asarray(cv2.invertAffineTransform(matrix)))
    last = np.array(pixels.shape[1::-1]) - 1
    left, top = start = np.clip(seen.min(0).astype(int) - 2, 0, last)
    right, bottom = np.clip(seen.max(0).astype(int) + 2, start, last) + 1
    # OpenCV puts (0, 0) at the centre of a pixel, not at its corner.
    shifted = np.column_stack([matrix[:, :2], transform(start + 0.5, matrix) - 0.5])
    part = pixels[top:bottom, left:right]
    return np.asarray(cv2.warpAffine(part, shifted, (side, side), borderValue=(BLANK,) * 3))


def warp_objects(corners: Floats, labels: Ints, matrix: Floats, side: int) -> tuple[Floats, Ints]:
    """The boxes and labels in the crop. A box that the edge cuts is shortened, never turned."""
    moved = transform(corners, matrix)
    near = ((moved.max(1) > 0) & (moved.min(1) < side)).all(1)
    boxes, visible = trim(from_corners(moved[near]), side, side)
    labels = np.where(visible < _VISIBLE, IGNORED, labels[near])
    return canonical(boxes[visible > 0]), labels[visible > 0]


def recolour(pixels: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Random brightness, contrast, saturation and colour cast, as one colour matrix."""
    brightness, contrast, saturation = 1 + strength * rng.uniform(-1, 1, 3) * (1, 1, 2)
    cast = 1 + strength / 4 * rng.uniform(-1, 1, (3, 1))
    mix = (saturation * np.eye(3) + (1 - saturation) / 3) * contrast
    matrix = np.column_stack([mix, np.full(3, BLANK * (1 - contrast))]) * cast * brightness
    return np.asarray(cv2.transform(pixels, matrix))
