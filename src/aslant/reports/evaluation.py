"""A page that explains a score."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from aslant.drawing import outline
from aslant.errors import AslantError
from aslant.evaluation.analysis import ASPECTS, LENGTHS, Difference, Errors, ap_by, aspects, lengths
from aslant.evaluation.checking import range_name
from aslant.evaluation.matching import Matching
from aslant.evaluation.precision import Scores, curve
from aslant.geometry.boxes import Floats
from aslant.imagery.decoding import Window
from aslant.imagery.raster import Raster
from aslant.imagery.resampling import Pixels
from aslant.reports.html import jpeg_link, write_page

_CURVE_POINTS = 200
_ANGLES = (0, 1, 2, 5, 10, 20, 45, 90.01)
_GALLERY, _CHIP, _WORST_IMAGES = 18, 200, 10
_LABEL_INK, _DETECTION_INK = (60, 230, 110), (255, 70, 200)


def _polyline(x: Floats, y: Floats) -> str:
    """Points in the unit square, as an SVG line in a 100 x 100 frame."""
    rows = np.unique(np.linspace(0, len(x) - 1, min(len(x), _CURVE_POINTS)).astype(int))
    return " ".join(f"{100 * x[i]:.1f},{100 - 100 * y[i]:.1f}" for i in rows)


def _curves(matching: Matching, scores: Scores) -> dict[str, str]:
    true, counts = matching.outcomes(0.5)
    lines = {}
    for label, rows in matching.by_class.items():
        name = matching.classes[label]
        recall, envelope = curve(true[rows], counts[rows], scores.classes[name].objects)
        x, y = recall[true[rows]], envelope[true[rows]]
        lines[name] = _polyline(np.r_[0, x, x[-1:]], np.r_[y[:1], y, 0]) if len(x) else ""
    return lines


def _chip(raster: Raster | None, box: Floats, drawn: Sequence[tuple[Floats, Any]]) -> str:
    """The ground around a box, with outlines; on grey where there is no image."""
    side = max(48, round(1.5 * box[2]))
    left, top = np.round(box[:2] - side / 2).astype(int).tolist()
    zoom, chip = _CHIP / side, np.full((_CHIP, _CHIP, 3), 48, np.uint8)
    with suppress(AslantError):
        if raster is not None:
            x0, y0 = max(0, left), max(0, top)
            window = Window(
                x0, y0, min(raster.width, left + side) - x0, min(raster.height, top + side) - y0
            )
            if min(window[2:]) > 0:
                pixels: Pixels = raster.for_people().read(window, min(1, 2 * zoom))
                grow = zoom * np.divide(window[2:], pixels.shape[1::-1])
                shift = np.array([x0 - left, y0 - top]) * zoom + (grow - 1) / 2
                matrix = np.column_stack([np.diag(grow), shift])
                cv2.warpAffine(
                    pixels, matrix, (_CHIP, _CHIP), chip, borderMode=cv2.BORDER_TRANSPARENT
                )
    for corners, ink in drawn:
        for quad in corners[np.abs(corners.mean(1) - box[:2]).max(axis=1) < side]:
            outline(chip, (quad - (left, top)) * zoom, ink, 1)
    return jpeg_link(chip)


def _galleries(errors: Errors, threshold: float) -> dict[str, list[dict[str, str]]]:
    m, result = errors.matching, defaultdict(list)
    shown = np.flatnonzero(m.detections.scores >= threshold)
    for title, rows, side, images in (
        ("Worst misses", errors.misses, m.objects, m.object_image),
        ("Worst false alarms", errors.false_alarms, m.detections, m.image),
    ):
        for row in rows[:_GALLERY].tolist():
            own = m.samples[images[row]].objects
            found = m.detections.corners[shown[m.image[shown] == images[row]]]
            drawn = (own.corners, _LABEL_INK), (found, _DETECTION_INK)
            score = f" {side.scores[row]:.2f}" if side is m.detections else ""
            caption = f"{m.classes[side.labels[row]]}{score}"
            link = _chip(own.raster, side.boxes[row], drawn)
            result[title].append({"link": link, "caption": caption, "image": own.image})
    return result


def _section(name: str, matching: Matching, scores: Scores) -> dict[str, Any]:
    errors = Errors(matching, scores.threshold)
    angles, (labelled, found) = errors.angle_errors(), errors.counts()
    confusion = errors.confusion()
    used = np.flatnonzero(np.append((confusion + confusion.T).sum(0)[:-1], 1))
    worst = np.argsort(-np.abs(found - labelled), kind="stable")[:_WORST_IMAGES]
    angle_shares = 100 * np.histogram(angles, _ANGLES)[0] / max(1, len(angles))
    return {
        "name": name,
        "scores": scores,
        "curves": _curves(matching, scores),
        "bins": {
            title: [
                (range_name(*x[:2]), x.objects, x.ap50) for x in ap_by(matching, measure, edges)
            ]
            for title, measure, edges in (
                ("length in pixels", lengths, LENGTHS),
                ("aspect ratio", aspects, ASPECTS),
            )
        },
        "totals": (len(errors.hits), len(errors.false_alarms), len(errors.misses)),
        "confused": [[*matching.classes, "nothing"][i] for i in used],
        "confusion": confusion[np.ix_(used, used)].tolist(),
        "median_angle": np.median(angles) if len(angles) else None,
        "angles": [
            (f"{a} to {b:.0f}°", x)
            for a, b, x in zip(_ANGLES, _ANGLES[1:], angle_shares, strict=False)
        ],
        "count_error": (np.abs(found - labelled).mean(), (found - labelled).mean()),
        "miscounted": [
            (matching.samples[i].objects.image, labelled[i], found[i])
            for i in worst
            if labelled[i] != found[i]
        ],
        "galleries": _galleries(errors, scores.threshold),
    }


def write_report(
    title: str,
    results: Sequence[tuple[str, Matching, Scores]],
    difference: Difference | None,
    notes: Sequence[str],
    path: Path,
) -> None:
    sections = [_section(*result) for result in results]
    images = len(results[0][1].samples)
    values = {"title": title, "images": images, "difference": difference, "notes": notes}
    write_page("evaluation.html", path, sections=sections, **values)
