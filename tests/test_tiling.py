"""The prediction pipeline, around a runtime that boxes every bright patch it is shown."""

import cv2
import numpy as np
import pytest

import aslant
from aslant.drawing import polygon
from aslant.geometry.boxes import to_corners
from aslant.inference.tiling import plan
from aslant.spec import Architecture, ModelSpec


def patches(pixels):
    mask = (pixels[0, ..., 0] > 200).astype(np.uint8)
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    rectangles = map(cv2.minAreaRect, outlines)
    boxes = [[x + 0.5, y + 0.5, w + 1, h + 1, np.radians(a)] for (x, y), (w, h), a in rectangles]
    return np.reshape(boxes, (1, -1, 5)), np.full((1, len(boxes), 1), 0.9)


def detector(head="retina", **changes):
    spec = ModelSpec(name="", architecture=Architecture(head=head), classes=("x",), **changes)
    return aslant.Detector(spec, patches)


def scene(boxes, height=640, width=832):
    pixels = np.zeros((height, width, 3), np.uint8)
    for corners in to_corners(boxes):
        points, shift = polygon(corners)
        cv2.fillPoly(pixels, [points], (255,) * 3, shift=shift)
    return pixels


@pytest.mark.parametrize("size", [(1, 1), (256, 256), (257, 90), (1000, 777)])
def test_tiles_cover_the_image_and_overlap(size):
    covered = np.zeros(size[::-1], bool)
    windows = plan(*size, 256)
    for left, top, width, height in windows:
        assert covered[top : top + height, left : left + width].shape == (height, width)
        covered[top : top + height, left : left + width] = True
    assert covered.all()
    assert (np.diff(sorted({window.left for window in windows})) <= 192).all()


@pytest.mark.parametrize("scale", [1, 0.6])
@pytest.mark.parametrize(
    "boxes",
    [
        [[256, 100, 50, 16, 0.4]],
        [[224, 224, 110, 24, 0.8]],
        [[400, 300, 560, 30, 0.1]],
        [[400, 320, 600, 30, 0.75]],
        [[400, 290, 500, 24, 0], [400, 320, 500, 24, 0]],
        [[150, 100, 140, 20, 0], [300, 100, 140, 20, 0]],
    ],
    ids=["seam", "corner", "long", "diagonal", "side by side", "in line"],
)
def test_each_object_is_found_once_and_whole(boxes, scale):
    found = detector(tile=256, scale=scale).predict(scene(boxes))
    assert len(found) == len(boxes)
    assert aslant.iou(boxes, found.boxes).max(1).min() > 0.8


def test_nothing_caps_a_crowd_and_a_lack_of_proposals_is_reported(caplog):
    cars = [[10 + 20 * i, 8 + 14 * j, 12, 6, 0.2] for i in range(50) for j in range(40)]
    assert len(detector().predict(scene(cars, 600, 1020))) == 2000
    assert not caplog.text
    detector("rcnn").predict(scene(cars, 600, 1020))
    assert "proposals" in caplog.text


def test_thresholds_and_classes():
    pixels = scene([[50, 50, 30, 10, 0]])
    assert len(detector().predict(pixels, min_score=0.95)) == 0
    assert len(detector(min_score=0.95).predict(pixels, min_score=0.5, classes=["x"])) == 1
    with pytest.raises(aslant.AslantError, match="Unknown class 'y'"):
        detector().predict(pixels, classes=["y"])
