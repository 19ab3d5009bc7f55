import json

import pytest

import aslant
from aslant import Detections
from aslant.evaluation.matching import align
from aslant.evaluation.precision import score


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
        align([squares(0, image="P1.png")], [squares(0, image="P1__1024")])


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
