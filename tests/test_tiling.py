"""The prediction pipeline, around a runtime that boxes every bright patch it is shown."""

import itertools

import cv2
import numpy as np
import pytest

import aslant
from aslant.drawing import polygon
from aslant.geometry.boxes import to_corners
from aslant.imagery import raster
from aslant.inference import tile_reading, tiling
from aslant.inference.seams import Found, merge_passes
from aslant.inference.tiling import plan, spans
from aslant.spec import Architecture, Coarse, ModelSpec, Picked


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


@pytest.mark.parametrize("tile", [64, 256, 640, 1536])
def test_tiles_cover_overlap_and_start_on_the_grid(tile):
    for length in range(1, 6000, 37):
        line = spans(length, tile, tile // 4)
        assert (line[0].start, line[-1].end) == (0, length)
        assert all(x.start % 32 == 0 and x.end - x.start <= tile for x in line)
        assert all(a.end - b.start >= tile // 4 for a, b in itertools.pairwise(line))


@pytest.mark.parametrize("access", ["tiles", "rows"])
def test_each_pixel_is_in_little_more_than_one_block(access):
    read = 0
    for block in plan(50_000, 40_000, 1536, 192, access):
        bounds = np.array([tile.bounds for tile in block.tiles])
        read += np.prod(bounds[:, 2:].max(0) - bounds[:, :2].min(0))
    assert 1 <= read / (50_000 * 40_000) < 1.1


@pytest.mark.parametrize("block_side", [1, 400, 5400])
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
        [[400, 320, 400, 300, 0]],
    ],
    ids=["seam", "corner", "long", "diagonal", "side by side", "in line", "field"],
)
def test_each_object_is_found_once_and_whole(boxes, scale, block_side, monkeypatch):
    monkeypatch.setattr(tiling, "_BLOCK_SIDE", block_side)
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


@pytest.mark.parametrize("seed", range(4))
def test_random_scenes_through_blocks_on_disk_and_with_augmentation(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform((80, 80, 20, 12, 0), (1120, 920, 150, 20, 3), (80, 5))
    boxes = boxes[aslant.nms(np.add(boxes, (0, 0, 12, 12, 0)), np.ones(80), 0)]
    monkeypatch.setattr(tiling, "_BLOCK_SIDE", 400)
    monkeypatch.setattr(tile_reading, "_BYTES_IN_MEMORY", 0)
    for options in ({}, {"flip": True}, {"scales": (0.75, 1, 1.5)}):
        found = detector(tile=256).predict(scene(boxes, 1000, 1200), **options)
        assert len(found) == len(boxes)
        assert aslant.iou(boxes, found.boxes).max(1).min() > 0.7


@pytest.mark.parametrize("room", [0, 2**27], ids=["disk", "memory"])
@pytest.mark.parametrize("scale", [1, 0.4, 0.7])
def test_tiles_read_in_strips_are_those_of_the_whole_image(room, scale, monkeypatch):
    rng = np.random.default_rng(0)
    image = raster.Raster(rng.integers(256, size=(1503, 1201, 3), dtype=np.uint8))
    whole = image.read(scale=scale)
    monkeypatch.setattr(raster, "_VALUES_AT_ONCE", 200_000)
    monkeypatch.setattr(tile_reading, "_BYTES_IN_MEMORY", room)
    (block,) = plan(*whole.shape[1::-1], 128, 32, "sequential")
    for share in (1, 0.15):  # as when an area leaves whole rows out
        tiles = [tile for tile in block.tiles if rng.random() < share]
        for tile, pixels in zip(tiles, tile_reading.read_tiles(image, tiles, scale), strict=True):
            left, top, right, bottom = tile.bounds
            np.testing.assert_array_equal(pixels, whole[top:bottom, left:right])


def test_empty_tiles_are_not_run_and_nothing_is_found_on_a_margin():
    calls = []

    def everywhere(pixels):
        calls.append(pixels)
        return np.array([[[20, 100, 9, 9, 0], [200, 100, 9, 9, 0]]]), np.full((1, 2, 1), 0.9)

    pixels = np.zeros((256, 1024, 3), np.uint8)
    pixels[:, 1000:] = np.random.default_rng(0).integers(1, 255, (256, 24, 3))
    assert not len(aslant.Detector(detector(tile=256).spec, everywhere).predict(pixels))
    assert len(calls) == 1


@pytest.mark.parametrize(("gsd", "side"), [(0.4, 128), (1, 256), (0.15, 64), (None, 128)])
def test_only_a_resolution_outside_the_learnt_range_is_resampled(gsd, side):
    seen = []
    spec = detector(gsd=(0.3, 0.5), scale=0.5).spec
    watching = aslant.Detector(
        spec, lambda x: seen.append((x[0, 0] != 114).all(1).sum()) or patches(x)
    )
    found = watching.predict(scene([[99, 99, 80, 40, 0]], 256, 256), gsd=gsd)
    assert seen == [side]
    assert found.on_ground.length_m[0] == pytest.approx(80 * (gsd or np.nan), 0.06, nan_ok=True)
    with pytest.raises(aslant.AslantError, match="10 m pixels"):
        watching.predict(scene([]), gsd=10)


def test_a_model_remembers_the_bands_that_were_picked_for_it():
    stack = np.dstack([np.zeros((640, 832, 4), np.uint8), scene([[50, 50, 30, 10, 0]])[..., 0]])
    infrared = detector(bands=("grey",), picked=Picked((5,), ("",) * 5))
    assert len(infrared.predict(stack)) == len(infrared.predict(stack[..., 4])) == 1
    with pytest.raises(aslant.AslantError, match="Unknown setting 'conf'"):
        infrared.predict(stack, conf=0.3)


def short_sighted(pixels):
    """Sees a patch over 100 pixels long as a stretch of 80, as a small receptive field does."""
    boxes, scores = patches(pixels)
    long = boxes[..., 2:4] > 100
    boxes[..., 2:4][long] = 80
    return boxes, np.where(long.any(2, keepdims=True), 0.95, scores)


def test_a_doubtful_large_object_hides_no_small_ones():
    def found(*rows):
        return Found.from_table(np.pad(rows, ((0, 0), (0, 3))))

    boats = found([100, 100, 40, 12, 0, 0.55], [160, 100, 40, 12, 0, 0.5])
    for score, expected in ((0.3, [0.55, 0.5, 0.3]), (0.45, [0.45])):
        parts = merge_passes([boats], found([130, 100, 400, 40, 0, score]), least=0.4)
        assert [x for part in parts for x in part.scores] == expected


@pytest.mark.parametrize("options", [{}, {"scales": [1, 0.9]}])
def test_a_coarse_pass_finds_the_large_objects_and_each_once(options):
    boxes = [[400, 100, 360, 40, 0.1], [150, 400, 76, 24, 1], [500, 400, 30, 10, 0]]
    spec = detector(tile=1024, coarse=Coarse(0.25, 80)).spec
    found = aslant.Detector(spec, short_sighted).predict(scene(boxes), **options)
    assert len(found) == len(boxes)
    assert aslant.iou(boxes, found.boxes).max(1).min() > 0.75
