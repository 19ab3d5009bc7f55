import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import shapely

import aslant
from aslant.geometry.boxes import canonical, from_corners, to_corners
from aslant.geometry.overlap import overlaps, trim


def box(x, y, w, h, degrees):
    return [[x, y, w, h, np.radians(degrees)]]


def random_boxes(rng, count, field=100):
    sides = np.exp(rng.uniform(0, 4, (count, 2)))
    return np.column_stack([rng.uniform(0, field, (count, 2)), sides, rng.uniform(-7, 7, count)])


def oracle(a, b):
    first, second = shapely.polygons(a)[:, None], shapely.polygons(b)
    shared = shapely.area(shapely.intersection(first, second))
    return shared / (shapely.area(first) + shapely.area(second) - shared)


BIG = 180.6422271729, 136.3633728027


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (box(0, 0, *BIG, 54.7728), box(0, 0, *BIG, 54.7728), 1),
        (box(0, 0, *BIG, 54.7728), box(0, 0, *BIG[::-1], 144.7728), 1),
        (
            box(246805.033, 4002326.94, 26.40587, 6.20026, -62.10156),
            box(246805.122, 4002326.59, 27.4821, 8.5361, -56.33761),
            0.695326,
        ),
        (box(160, 153, 230, 23, -37), box(190, 127, 80, 21, -46), 0.265493),
        (box(0, 0, 100, 100, 0), box(0, 0, 100, 100, 45), 0.707107),
        (box(5, 5, 0, 0, 0), box(5, 5, 10, 10, 30), 0),
        (box(5, 5, 7, 0, 20), box(5, 5, 7, 0, 20), 0),
        (box(50, 50, 100, 10, 45), box(50, 50, 100, 10, -45), 0.052632),
    ],
)
def test_known_overlaps(a, b, expected):
    for value in (aslant.iou(a, b).item(), aslant.iou(b, a).item()):
        assert value == pytest.approx(expected, abs=1e-6)
        assert 0 <= value <= 1


def test_a_sliver_overlaps_by_almost_nothing():
    a = box(135.07, 406.72, 7.9e-7, 1971.1, 101.46)
    b = box(151.008, 436.2173, 302.0159, 313.7347, 178.67)
    assert 0 < aslant.iou(a, b).item() < 1e-8
    assert 0 < aslant.iou(b, a).item() < 1e-8


@pytest.mark.parametrize("count", [1, 2, 8, 9, 65, 150])
def test_boxes_agree_with_shapely(count):
    rng = np.random.default_rng(count)
    a, b = random_boxes(rng, 80), random_boxes(rng, count)
    np.testing.assert_allclose(aslant.iou(a, b), oracle(to_corners(a), to_corners(b)), atol=1e-9)
    assert (np.diag(aslant.iou(a, a)) == 1).all()


@pytest.mark.parametrize("grid", [False, True], ids=["anywhere", "shared edges and corners"])
def test_quadrilaterals_agree_with_shapely_concave_ones_too(grid):
    rng = np.random.default_rng(1)
    quads = rng.integers(0, 6, (400, 4, 2)).astype(float) if grid else rng.random((300, 4, 2))
    quads = quads[shapely.is_valid(shapely.polygons(quads))]
    outlines = shapely.polygons(quads)
    assert (shapely.area(shapely.convex_hull(outlines)) > shapely.area(outlines) + 0.01).sum() > 20
    np.testing.assert_allclose(aslant.iou(quads, quads), oracle(quads, quads), atol=1e-9)


def test_corner_order_does_not_matter():
    boxes = canonical(random_boxes(np.random.default_rng(2), 40))
    corners = to_corners(boxes)
    for order in map(list, itertools.permutations(range(4))):
        np.testing.assert_allclose(from_corners(corners[:, order]), boxes, atol=1e-9)
        np.testing.assert_allclose(np.diag(aslant.iou(corners[:, order], boxes)), 1)


def test_a_quadrilateral_gets_its_smallest_rectangle():
    quads = np.random.default_rng(3).random((200, 4, 2))
    smallest = shapely.area(shapely.oriented_envelope(shapely.multipoints(quads)))
    np.testing.assert_allclose(from_corners(quads)[:, 2:4].prod(1), smallest)


def test_the_convention():
    assert to_corners([50, 30, 40, 10, 0]).tolist() == [[[30, 25], [70, 25], [70, 35], [30, 35]]]
    assert to_corners([50, 30, 40, 10, np.pi / 6])[0, 1] == pytest.approx((69.8, 35.7), abs=0.05)
    turned = canonical([[0, 0, 2, 9, 0], [0, 0, 9, 2, np.pi / 2], [0, 0, 9, 2, -np.pi / 2 - 2e-16]])
    assert turned.tolist() == [[0, 0, 9, 2, -np.pi / 2]] * 3


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("neighbourhood", [1, 20, 4096])
def test_nms_is_the_greedy_rule(threshold, classes, neighbourhood, monkeypatch):
    monkeypatch.setattr("aslant.geometry.overlap._NEIGHBOURHOOD", neighbourhood)
    rng = np.random.default_rng(4)
    boxes, scores = random_boxes(rng, 250), rng.integers(0, 40, 250) / 40
    labels = rng.integers(0, classes, 250)
    overlap = oracle(to_corners(boxes), to_corners(boxes)) * (labels[:, None] == labels)
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        if not (overlap[i, kept] > threshold).any():
            kept.append(i)
    assert aslant.nms(boxes, scores, threshold, labels).tolist() == kept


def test_nms_keeps_a_cross_the_end_of_a_chain_and_boxes_that_only_touch():
    cross = box(50, 50, 100, 10, 45) + box(50, 50, 100, 10, -45)
    assert aslant.nms(cross, [0.8, 0.9], 0.1).tolist() == [1, 0]
    chain = [[x, 0, 10, 10, 0] for x in (0, 6, 12)]
    assert aslant.nms(chain, [0.9, 0.8, 0.7], 0.1).tolist() == [0, 2]
    row = [[10 * i * np.cos(0.3), 10 * i * np.sin(0.3), 10, 4, 0.3] for i in range(9)]
    assert len(aslant.nms(row, np.ones(9), 0)) == 9


def test_a_pile_needs_no_square_memory():
    rng = np.random.default_rng(5)
    pile = rng.normal([50, 50, 40, 20, 0.3], 0.05, (30_000, 5))
    scores = rng.random(30_000)
    aslant.nms(pile[:2], scores[:2], 0)  # compiling is not what is measured
    tracemalloc.start()
    kept = aslant.nms(pile, scores, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept.tolist() == [scores.argmax()]
    assert peak < 1000 * len(pile)


def test_one_huge_box_among_a_million_small_ones():
    x, y = np.mgrid[0:10_000:10, 0:10_000:10].reshape(2, -1)
    small = np.column_stack([x, y, np.tile([6, 3, 0.5], (len(x), 1))])
    boxes = np.vstack([[5000, 5000, 12_000, 12_000, 0], small])
    scores = np.linspace(1, 0, len(boxes))
    assert len(aslant.nms(boxes, scores, 0.1)) == len(boxes)
    assert aslant.nms(boxes, scores, 0).tolist() == [0]


def test_groups_do_not_meet():
    same = box(0, 0, 4, 4, 0)
    assert not len(overlaps(same, same, [0], [1]).iou)
    assert overlaps(same, same * 3, [1], [0, 1, 2]).second.tolist() == [1]


def test_trimming_agrees_with_shapely():
    boxes = random_boxes(np.random.default_rng(6), 200)
    trimmed, inside = trim(boxes, 60, 40)
    outlines = shapely.polygons(to_corners(boxes))
    parts = shapely.intersection(outlines, shapely.box(0, 0, 60, 40))
    np.testing.assert_allclose(inside, shapely.area(parts) / shapely.area(outlines), atol=1e-9)
    around = shapely.buffer(shapely.polygons(to_corners(trimmed)), 1e-6)
    assert shapely.covers(around, parts)[inside > 0].all()


def test_empty_input():
    assert aslant.iou([], box(0, 0, 1, 1, 0)).shape == (0, 1)
    assert aslant.nms(np.zeros((0, 5)), [], 0.5).tolist() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 1, 1]], [1], 0.5), "shape"),
        (([[0, 0, np.nan, 1, 0]], [1], 0.5), "finite"),
        (([[0, 0, 1, 1, 0]], [1, 2], 0.5), "1 scores"),
        (([[0, 0, 1, 1, 0]], [1], 50), "from 0 to 1"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(aslant.AslantError, match=message):
        aslant.nms(*arguments)


EVERY_KERNEL = """
import sys, numpy
from aslant.geometry.overlap import iou, nms, trim
boxes = numpy.array([[0, 5, 4, 2, 0], [1, 5, 4, 2, 0.0]])
print(round(iou(boxes, boxes)[0, 1], 6), *nms(boxes, [1, 2], 0.5), *trim(boxes, 9, 9)[1])
print("numba.np.linalg" in sys.modules)
"""


def test_a_later_process_runs_the_kernels_without_loading_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    line = [sys.executable, "-c", EVERY_KERNEL]
    first, second = (subprocess.check_output(line, text=True).splitlines() for _ in range(2))
    assert first == ["0.6 1 0.5 0.75", "True"]
    assert second == ["0.6 1 0.5 0.75", "False"]
