"""One training crop: a single affine warp of a scene, and its objects under the same warp."""

from typing import Any

import cv2
import numpy as np

from aslant.geometry.boxes import Floats, Ints, canonical, from_corners, transform
from aslant.geometry.overlap import trim
from aslant.imagery.decoding import Window
from aslant.imagery.raster import BLANK
from aslant.imagery.resampling import GRID, Pixels
from aslant.networks.matching import IGNORED
from aslant.training.recipe import Recipe

_SMALLEST = 10  # pixels
_VISIBLE = 0.3  # an object with less of itself in the crop is neither taught nor background


def random_zoom(size: float | None, side: int, recipe: Recipe, rng: np.random.Generator) -> float:
    """A change of size that leaves an object of this diagonal visible, and within a crop."""
    areas = np.square(recipe.sizes)  # an enlarged image holds more crops
    base = rng.choice(recipe.sizes, p=areas / areas.sum()) if len(areas) > 1 else recipe.sizes[0]
    low, high = 1 / recipe.zoom, recipe.zoom
    if size:
        size *= base
        low, high = max(low, min(1, _SMALLEST / size)), min(high, max(1, side / size))
    return float(base * low * (high / low) ** rng.random())


def random_view(
    centre: Floats, side: int, zoom: float, recipe: Recipe, rng: np.random.Generator
) -> Floats:
    """A `(2, 3)` matrix from scene to crop, turned, mirrored and zoomed about `centre`."""
    angle = rng.uniform(-np.pi, np.pi) if rng.random() < recipe.rotate else 0.0
    cos, sin = np.cos(angle), np.sin(angle)
    mirror = rng.choice([-1, 1], 2) if recipe.flip else 1
    linear = np.array([[cos, -sin], [sin, cos]]) * mirror * zoom
    return np.column_stack([linear, side / 2 - linear @ centre])


def in_view(matrix: Floats, side: int, size: Ints) -> Window:
    """The part of a scene of this width and height that a crop shows, starting on the grid."""
    frame = np.array([[0.0, 0], [side, 0], [side, side], [0, side]])
    seen = transform(frame, np.asarray(cv2.invertAffineTransform(matrix)))
    start = np.clip(seen.min(0).astype(int) - 2, 0, size - 1) // GRID * GRID
    end = np.clip(seen.max(0).astype(int) + 2, start, size - 1) + 1
    return Window(*start.tolist(), *(end - start).tolist())


def warp_pixels(part: Pixels, view: Window, matrix: Floats, side: int, margin: int) -> Pixels:
    """The crop, from the part of the scene that is in view. `margin` is the grey beyond it."""
    # OpenCV puts (0, 0) at the centre of a pixel, not at its corner, and warps four bands at most.
    shifted = np.column_stack([matrix[:, :2], transform(np.add(view[:2], 0.5), matrix) - 0.5])
    groups = [
        cv2.warpAffine(part[..., i : i + 4], shifted, (side, side), borderValue=(margin,) * 4)
        for i in range(0, part.shape[2], 4)
    ]
    return np.dstack(groups) if len(groups) > 1 else np.atleast_3d(groups[0])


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
    bands = pixels.shape[2]
    cast = 1 + strength / 4 * rng.uniform(-1, 1, (bands, 1))
    mix = (saturation * np.eye(bands) + (1 - saturation) / bands) * contrast
    matrix = np.column_stack([mix, np.full(bands, BLANK * (1 - contrast))]) * cast * brightness
    return np.atleast_3d(cv2.transform(pixels, matrix))


def false_colour(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """The bands in another order, or each replaced by their mean."""
    bands = pixels.shape[2]
    mix = (
        np.eye(bands)[rng.permutation(bands)]
        if rng.random() < 0.6
        else np.full((bands,) * 2, 1 / bands)
    )
    return np.atleast_3d(cv2.transform(pixels, mix))


def degrade(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Some of what other sensors and weather do: gamma, haze, blur, noise and compression."""
    bands = pixels.shape[2]
    levels = np.linspace(0, 1, 256)[:, None] ** (1.6 ** rng.uniform(-1, 1))
    levels = levels ** (1.12 ** rng.uniform(-1, 1, bands))
    if rng.random() < 0.3:
        levels += rng.uniform(0, 0.5) * (
            rng.uniform(0.6, 0.9) + rng.normal(0, 0.04, bands) - levels
        )
    elif rng.random() < 0.3:  # a stretch that clips
        levels = (levels - rng.uniform(0, 0.15)) * rng.uniform(1.1, 1.7)
    table = np.round(255 * levels.clip(0, 1)).astype(np.uint8)
    image: Any = cv2.LUT(pixels, table[:, None])
    if (luck := rng.random()) < 0.5:
        soft = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1.2))
        amount = 1 if luck < 0.3 else -rng.uniform(0.3, 1.5)  # below 0, it sharpens
        image = cv2.addWeighted(image, 1 - amount, soft, amount, 0)
    if rng.random() < 0.25:
        noise = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape)
        strength = rng.uniform(0.02, 0.1)
        image = cv2.addWeighted(image, 1, noise, strength, -127.5 * strength)
    if bands in (1, 3) and rng.random() < 0.3:
        options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))]
        image = cv2.imdecode(cv2.imencode(".jpg", image, options)[1], cv2.IMREAD_UNCHANGED)
    return np.reshape(image, pixels.shape)
