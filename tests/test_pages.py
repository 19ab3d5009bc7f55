"""The review page and the report, in a real browser."""

import json

import cv2
import numpy as np
import pytest
from maps import geotiff

import aslant
from aslant import Detections
from aslant.drawing import colour
from aslant.imagery.raster import Raster
from aslant.reports import review

HOSTILE = "</script><img src=x onerror=alert(1)>"


def screenshot(page):
    page.wait_for_timeout(400)
    data = np.frombuffer(page.locator("canvas").screenshot(), np.uint8)
    return cv2.imdecode(data, cv2.IMREAD_COLOR_RGB).astype(int)


@pytest.mark.parametrize("tiled", [False, True])
def test_review_filters_counts_and_zooms_to_full_detail(tmp_path, page, monkeypatch, tiled):
    monkeypatch.setattr(review, "_MOST_A_SCENE", 1e5)
    monkeypatch.setattr(review, "_FEWEST_A_SCENE", 1e5)
    pixels = np.zeros((2000, 3000, 3), np.uint8)
    pixels[:, ::2] = 200  # stripes that only the full-size tiles can show
    raster = Raster(geotiff(tmp_path / "a.tif", pixels, tiled=tiled), HOSTILE)
    boxes = [[1500, 1000, 60, 30, 0.3], [500, 500, 200, 90, 0], [2500, 500, 200, 90, 0]]
    found = Detections.from_boxes(
        boxes, [0, 1, 1], ["ship", HOSTILE], scores=[0.9, 0.6, 0.3], raster=raster
    )
    aslant.write(found, tmp_path / "review.html")
    page.goto((tmp_path / "review.html").as_uri())

    def inked(label):
        return (np.abs(screenshot(page) - colour(label)).max(2) < 40).sum()

    assert page.locator("#scene").inner_text() == HOSTILE
    assert HOSTILE in page.locator("#classes").inner_text()
    assert page.locator("#total").inner_text() == "3"
    both = inked(1)
    page.locator("#score").fill("0.5")
    assert page.locator("#classes output").all_inner_texts() == ["1", "1"]
    assert 0 < inked(1) < 0.7 * both
    page.locator("#classes input").last.uncheck()
    assert (page.locator("#total").inner_text(), inked(1)) == ("1", 0)

    assert screenshot(page)[300:330, 400:450].std() < 5
    for _ in range(4):
        page.keyboard.press("+")
    assert screenshot(page)[400:430, 700:750].std() > 20
    page.locator("canvas").hover()
    assert page.locator("#picked").inner_text() == "ship, score 0.90, 30.0 m long"


def test_a_report_compares_two_sets_of_predictions(scenes, tmp_path, page, command):
    renamed = {"class_map": {"ship": HOSTILE}}
    truth = [sample.objects for sample in aslant.read_dataset(scenes, "val", **renamed)]
    worse = [
        Detections.from_boxes(
            np.add(x.boxes[1:], (3, 0, 0, 0, 0)), x.labels[1:], x.classes, image=x.image
        )
        for x in truth
    ]
    aslant.write(truth, tmp_path / "a.csv")
    aslant.write(
        [*worse, Detections.from_boxes([[9] * 5], [0], ["barge"], image="odd")], tmp_path / "b.csv"
    )
    sets = [f"--predictions={tmp_path / name}" for name in ("a.csv", "b.csv")]
    report = tmp_path / "r.html"
    code, out, _ = command(
        "evaluate", scenes, *sets, f"--class-map=ship={HOSTILE}", "--report", report, "--json"
    )
    result = json.loads(out)
    assert (code, result["first"]["map50"]) == (0, 100)
    assert (
        result["difference"]["low"]
        <= result["second"]["map50"] - 100
        <= result["difference"]["high"]
        < 0
    )

    page.goto(report.as_uri())
    assert f"{result['second']['map50']:.2f}" in page.locator("#summary").inner_text()
    assert f"{result['difference']['map50']:+.2f}" in page.locator("#difference").inner_text()
    assert "'odd'" in page.locator(".note").inner_text()
    assert page.locator("polyline").count() == 4
    assert page.get_by_text("10 and up").count() == 2
    assert HOSTILE in page.locator(".confusion").first.inner_text()
    widths = page.locator("figure img").evaluate_all("images => images.map(x => x.naturalWidth)")
    assert len(widths) >= 4
    assert set(widths) == {200}
