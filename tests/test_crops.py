import contextlib
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import torch

import aslant
from aslant.geometry.boxes import to_corners, transform
from aslant.imagery.raster import Raster
from aslant.labels.dataset import Sample
from aslant.networks.matching import IGNORED
from aslant.training.augmentation import degrade, in_view, random_view, warp_objects, warp_pixels
from aslant.training.decoded import decoded
from aslant.training.recipe import Recipe
from aslant.training.sampling import Crops
from aslant.training.survey import choose_scale

SAME = np.eye(2, 3)


def warp(box, matrix=SAME, side=100):
    return warp_objects(to_corners(box), np.array([0]), matrix, side)


def test_a_box_cut_by_two_edges_keeps_its_angle():
    (box,), labels = warp([15, 6, 80, 20, np.radians(20)])
    assert np.degrees(box[4]) == pytest.approx(20)
    assert box[2] < 70
    assert labels.tolist() == [0]


def test_a_thin_box_follows_a_squeeze():
    (box,), _ = warp([50, 100, 60, 2, np.pi / 4], np.diag([1, 0.5, 0])[:2])
    assert np.degrees(box[4]) == pytest.approx(26.565, abs=1e-3)


def test_a_sliver_is_ignored_and_a_box_outside_is_gone():
    assert warp([-30, 50, 80, 20, 0])[1].tolist() == [IGNORED]
    assert warp([-50, 50, 80, 20, 0])[1].tolist() == []


@pytest.mark.parametrize("seed", range(8))
def test_pixels_and_labels_move_together(seed):
    pixels = np.zeros((300, 40_000, 3), np.uint8)
    pixels[140:150, 35_000:35_040] = 255
    matrix = random_view(np.array([35_010, 150]), 128, 1.2, Recipe(), np.random.default_rng(seed))
    view = left, top, width, height = in_view(matrix, 128, np.array([40_000, 300]))
    part = pixels[top : top + height, left : left + width]
    moments = cv2.moments(warp_pixels(part, view, matrix, 128, 0)[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    assert centre == pytest.approx(transform(np.array([35_020, 145]), matrix), abs=0.05)


@pytest.mark.parametrize("scale", [0.7, 0.3, 1])
def test_a_batch_depends_on_the_seed_and_step_alone(scenes, tmp_path, scale):
    data = aslant.read_dataset(scenes, "train")
    crops = Crops(data, Recipe(crop=64), scale)
    direct = crops[5]
    for budget in (0, 1e9):
        with decoded(crops.patches, budget, tmp_path / "decoded"):
            torch.testing.assert_close(crops[5], direct)
    assert not torch.equal(crops[6].pixels, direct.pixels)
    assert not torch.equal(Crops(data, Recipe(crop=64, seed=1), scale)[5].pixels, direct.pixels)
    assert torch.equal(Crops(data, Recipe(crop=64), scale, (1, 2))[5].pixels, direct.pixels[1::2])


def test_images_beyond_the_budget_are_decoded_once_and_wait_on_disk(scenes, tmp_path):
    crops, folder = Crops(aslant.read_dataset(scenes, "train"), Recipe(crop=64), 1), tmp_path / "d"
    each = 128 * 128 * 3
    with contextlib.suppress(KeyboardInterrupt), decoded(crops.patches, 1.5 * each, folder):
        assert sum(isinstance(x.decoded, np.ndarray) for x in crops.patches) == 1
        raise KeyboardInterrupt
    assert [path.stat().st_size for path in folder.iterdir()] == [each] * 3
    with (
        patch.object(Raster, "strips", autospec=True, side_effect=Raster.strips) as reads,
        decoded(crops.patches, 1.5 * each, folder),
    ):
        assert all(crops[step].pixels.any() for step in range(20))
    assert reads.call_count == 1
    assert not folder.exists()


@pytest.mark.parametrize(
    ("sizes", "scale"),
    [([(640, 100)], 0.4), ([(60, 20)], 1), ([(10, 5)], 1.6), ([(900, 100), (20, 10)] * 5, 0.8)],
)
def test_the_scale_suits_the_objects(sizes, scale):
    objects = aslant.Detections.from_boxes([[0, 0, *s, 0] for s in sizes], [0] * len(sizes), ["x"])
    assert choose_scale(aslant.Dataset("", ("x",), (Sample(objects),)), 320) == scale


def painted(label, length, **coverage):
    """A dark image with one object, which is white in the band of its class."""
    pixels = np.zeros((400, 400, 3), np.uint8)
    pixels[195:205, 200 - length // 2 : 200 + length // 2, label] = 255
    box = [[200, 200, length, 10, 0]]
    found = aslant.Detections.from_boxes(box, [label], ["a", "b"], raster=Raster(pixels))
    return Sample(found, **coverage)


def drawn(samples, batch=200, **settings):
    recipe = Recipe(crop=128, batch=batch, near_object=1, colour=0, **settings)
    return Crops(aslant.Dataset("", ("a", "b"), tuple(samples)), recipe, 1)[0]


def test_a_mosaic_holds_four_small_objects_under_their_boxes():
    pixels, targets = drawn([painted(0, 20), painted(1, 20)], mosaic=1)
    assert targets.labels.shape == (200, 4)
    x, y = targets.boxes[..., :2].long().unbind(-1)
    assert (pixels[torch.arange(200)[:, None], y, x, targets.labels] == 255).all()
    assert ((x // 64 + 2 * (y // 64)) == torch.arange(4)).all()
    assert drawn([painted(0, 60)], mosaic=1).targets.labels.shape == (200, 1)


def test_a_mosaic_is_of_images_that_label_the_same_things():
    partial = painted(0, 20, unlabelled=frozenset("b"), min_size=15)
    targets = drawn([partial, painted(1, 20)], mosaic=1).targets
    is_partial = (targets.labels == 0).all(1)
    assert 60 < is_partial.sum() == 200 - (targets.labels == 1).all(1).sum() < 140
    assert torch.equal(targets.labelled[:, 1], ~is_partial)
    assert torch.equal(targets.min_size > 0, is_partial)


def test_a_favoured_class_is_drawn_more_often():
    labels = drawn([painted(0, 20), painted(1, 20)], 800, favour={"b": 3}).targets.labels
    assert labels.float().mean() == pytest.approx(0.75, abs=0.07)


def test_zooming_keeps_the_object_visible_and_within_the_crop():
    lengths = drawn([painted(0, 16), painted(1, 100)], zoom=4).targets.boxes[:, 0, 2]
    assert 8 < lengths.min() < 11
    assert 100 < lengths.max() < 128


def test_a_large_object_is_taught_as_the_coarse_pass_will_see_it():
    targets = drawn([painted(0, 300), painted(1, 20)], coarse=0.25, zoom=1).targets
    for label, length in enumerate((75, 20)):
        assert targets.boxes[targets.labels == label][:, 2].median() == pytest.approx(length)


def test_pasted_objects_lie_under_their_boxes_and_clear_of_the_others():
    pixels, targets = drawn([painted(0, 30), painted(1, 30)], paste=1, zoom=1)
    assert (targets.labels >= 0).sum() > 600
    for image, boxes, labels in zip(pixels, targets.boxes, targets.labels, strict=True):
        boxes, labels = boxes[labels >= 0], labels[labels >= 0]
        along = 0.35 * boxes[:, 2:3] * torch.stack([boxes[:, 4].cos(), boxes[:, 4].sin()], 1)
        for x, y in ((boxes[:, :2] + side * along).long().T for side in (-1, 1)):
            assert (image[y, x, labels] > 200).all()
        assert np.triu(aslant.iou(boxes, boxes), 1).max() < 0.15


def test_false_colour_moves_a_band_or_shares_it_out():
    pixels, targets = drawn([painted(0, 20)], false_colour=1)
    x, y = targets.boxes[:, 0, :2].long().T
    seen = set(map(tuple, pixels[torch.arange(200), y, x].tolist()))
    assert seen == {(255, 0, 0), (0, 255, 0), (0, 0, 255), (85, 85, 85)}


@pytest.mark.parametrize("bands", [1, 3, 6])
def test_degrading_changes_the_look_and_moves_nothing(bands):
    pixels = np.full((64, 64, bands), 40, np.uint8)
    pixels[20:30, 10:50] = 200
    results = [degrade(pixels, np.random.default_rng(seed)) for seed in range(50)]
    assert np.std([x.mean() for x in results]) > 10
    for result in results:
        assert (result.shape, result.dtype) == (pixels.shape, np.uint8)
        grey = result.mean(2)
        bright = grey > (grey[22:28, 15:45].mean() + grey[40:].mean()) / 2
        assert np.argwhere(bright).mean(0) == pytest.approx([24.5, 29.5], abs=0.3)


@pytest.mark.parametrize(("balance", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_balance_favours_the_rare_class(balance, share):
    labels = drawn([painted(0, 20)] * 9 + [painted(1, 20)], 800, balance=balance).targets.labels
    assert labels.float().mean() == pytest.approx(share, abs=0.07)


def test_images_with_no_objects_still_give_crops():
    empty = Sample(painted(0, 20).objects[[]])
    assert (drawn([empty], mosaic=1, balance=1).targets.labels < 0).all()
