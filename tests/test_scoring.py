import json

import numpy as np
import pytest
import shapely

import aslant
from aslant import Detections
from aslant.evaluation import precision
from aslant.evaluation.analysis import Errors, ap_by, difference, lengths
from aslant.evaluation.matching import Matching, align
from aslant.labels.dataset import Sample


def score(truth, found):
    return precision.score(map(Sample, truth), found)


def squares(*xs, classes=("ship",), labels=None, **columns):
    boxes = [[x, 0, 12, 12, 0] for x in xs]
    return Detections.from_boxes(boxes, labels or [0] * len(xs), classes, **columns)


def test_a_worked_example():
    # True, false, true (IoU 0.6), and a third object that is missed
    found = squares(0, 500, 103, scores=[0.9, 0.8, 0.7])
    scores = score([squares(0, 100, 200)], [found])
    assert scores.map50 == pytest.approx(100 * (1 + 2 / 3) / 3)
    assert scores.map50_voc07 == pytest.approx(100 * (4 + 3 * 2 / 3) / 11)
    assert scores.map75 == pytest.approx(100 / 3)
    assert scores.map50_95 == pytest.approx((2 * scores.map50 + 8 * scores.map75) / 10)


def test_an_overlap_of_exactly_a_half_is_a_miss():
    assert score([squares(0)], [squares(4)]).map50 == 0


def test_a_detection_does_not_fall_back_on_its_second_best_object():
    assert score([squares(0, 3)], [squares(0, 1, scores=[0.9, 0.8])]).map50 == 50


def test_difficult_objects_count_neither_way():
    truth = squares(0, 100, 200, difficult=[True, False, True])
    assert score([truth], [squares(0, 0, 100, scores=[0.9, 0.8, 0.7])]).map50 == 100


def test_classes_match_by_name_and_images_stay_apart():
    truth = [squares(0, 100, classes=("a", "b"), labels=[0, 1]), squares(classes=("a", "b"))]
    found = [squares(100, classes=("b", "a")), squares(0, classes=("a",))]
    assert {k: v.ap50 for k, v in score(truth, found).classes.items()} == {"a": 0, "b": 100}


def test_no_detections_score_zero():
    assert score([squares(0)], [squares()]).map50_voc07 == 0


def test_names_that_do_not_match_are_not_scored_as_zero():
    with pytest.raises(aslant.AslantError, match=r"'boat'.*'ship'"):
        score([squares(0)], [squares(0, classes=("boat",))])
    with pytest.raises(aslant.AslantError, match="P1__1024"):
        align([Sample(squares(0, image="P1.png"))], [squares(0, image="P1__1024")])


def test_the_official_kits_scores(real_data, command):
    folder = real_data / "dota-scoring"
    code, out, _ = command(
        "evaluate", folder / "labelTxt", "--predictions", folder / "Task1", "--json"
    )
    assert code == 0
    ours, official = json.loads(out)["classes"], json.loads((folder / "expected.json").read_text())
    assert len(ours) == 15
    for name, scores in ours.items():
        assert {key: scores[key] for key in official[name]} == pytest.approx(
            official[name], abs=0.01
        )


def test_names_that_match_in_part_are_reported(caplog):
    truth = [Sample(squares(0, 50, classes=("ship", "car"), labels=[0, 1], image="a.png"))]
    found = squares(0, 50, classes=("ship", "Car"), labels=[0, 1], image="a")
    scores = precision.score(truth, align(truth, [found, squares(0, image="b")]))
    assert scores.map50 == 50
    for text in ("do not: 'b'", "labels have no class 'Car'", "predictions have no class 'car'"):
        assert text in caplog.text


@pytest.mark.parametrize(
    "coverage",
    [
        {"area": shapely.box(-50, -50, 50, 50)},
        {"unlabelled": frozenset(["ship"])},
        {"min_size": 20},
    ],
)
def test_what_was_not_labelled_is_no_false_alarm(coverage):
    found = [squares(0, scores=[0.5]), squares(300, scores=[0.9])]
    assert precision.score([Sample(squares(0)), Sample(squares())], found).map50 == 50
    assert precision.score([Sample(squares(0)), Sample(squares(), **coverage)], found).map50 == 100


def test_the_threshold_with_the_best_f1():
    found = squares(0, 100, 500, 600, 700, 200, scores=[0.9, 0.8, 0.4, 0.3, 0.2, 0.1])
    scores = score([squares(0, 100, 200)], [found])
    assert (scores.threshold, scores.f1) == pytest.approx((0.6, 80))


def test_a_breakdown_of_errors():
    classes, turn = ("ship", "car"), np.radians(4)
    truth = [[0, 0, 100, 20, 0], [200, 0, 10, 8, 0], [300, 0, 10, 8, 0]]
    found = [[0, 0, 100, 20, np.pi - turn], [200, 0, 10, 8, 0], [900, 0, 10, 8, 0]]
    matching = Matching(
        [Sample(Detections.from_boxes(truth, [0, 1, 1], classes))],
        [Detections.from_boxes(found, [0, 0, 1], classes, scores=[0.6, 0.9, 0.8])],
    )
    assert [x[2:] for x in ap_by(matching, lengths, (0, 50, 200, 900))] == [
        (2, 0),
        (1, 100),
        (0, None),
    ]
    errors = Errors(matching, 0.5)
    assert errors.confusion().tolist() == [[1, 0, 0], [1, 0, 1], [0, 1, 0]]
    assert errors.angle_errors() == pytest.approx([4])
    assert np.ravel(Errors(matching, 0.7).counts()).tolist() == [3, 2]


def test_the_bootstrap_is_paired_and_has_the_binomial_width():
    truth = [Sample(squares(0))] * 100
    half, most = (Matching(truth, [squares(0)] * n + [squares()] * (100 - n)) for n in (50, 70))
    assert difference(half, half) == (0, 0, 0)
    # The two differ on 20 of 100 images: 20 +- 1.96 * sqrt(100 * 0.2 * 0.8)
    assert difference(half, most) == pytest.approx((20, 12.2, 27.8), abs=1.5)
