"""Label files damaged at random give objects or a clear error. --thorough gives each 2 minutes."""

import copy
import itertools
import json
import logging
import random
import re
import time

import numpy as np
import pytest
from label_files import NOISE, put, tags, voc
from maps import geotiff

import aslant
from aslant.imagery.raster import Raster
from aslant.labels import yolo_layout
from aslant.labels.folders import walk

ODD = [
    *("", " ", "0", "-1", "1e308", "-1e11", "1e-320", "9" * 30, "9" * 5000, "nan", "inf", "1,5"),
    *("²", "٣", "1_0", "\0", "\n", "\r", "\t", "\ufeff", "..", "/", "a" * 300, "\\ud800", "%00"),
    *("null", "true", "[]", "{}", "[[]]", '"', '"x"', "&", "&a", "*a", "<a/>", ":", "- ", "!!x"),
]
VALUES = [None, True, 0, -1, 1.5, 1e300, 10**30, "", "x", "1", "\0", [], [[]], [1], {}, {"a": 1}]
TOKEN = re.compile(r"[-+.\w]+|.", re.DOTALL)


def retyped(value, rng):
    """JSON with one value, at any depth, replaced or gone."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.12:
        return copy.deepcopy(rng.choice(VALUES))
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.08:
        del value[key]
    else:
        value[key] = retyped(value[key], rng)
    return value


def damaged(text, is_json, rng):
    if is_json and rng.random() < 0.6:
        value = json.loads(text)
        for _ in range(rng.randint(1, 2)):
            value = retyped(value, rng)
        return json.dumps(value).encode()
    tokens = TOKEN.findall(text)
    numbers = [i for i, token in enumerate(tokens) if token[-1].isdigit()]
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = rng.choice(numbers) if numbers and rng.random() < 0.5 else rng.randrange(len(tokens))
        span = rng.choice([1, 1, 1, 3, 20])
        new = rng.choice(ODD) if rng.random() < 0.7 else rng.choice(tokens)
        tokens[at : at + span] = [new] + [""] * (span - 1)
    content = bytearray("".join(tokens).encode())
    if content and rng.random() < 0.1:
        content[rng.randrange(len(content))] = rng.randrange(256)
    return content[: rng.randint(0, len(content))] if rng.random() < 0.1 else content


BOX = {"cx": 50, "cy": 60, "w": 40, "h": 10, "angle": 0.3}
SHIP = tags(Class_ID=5, mbox_cx=50, mbox_cy=60, mbox_w=80, mbox_h=20, mbox_ang=0.5)
TYPED = {
    "voc": ("a.xml", voc(tags(robndbox=tags(**BOX), difficult=0))),
    "hrsc2016": ("a.xml", tags(HRSC_Image=tags(HRSC_Objects=tags(HRSC_Object=SHIP)))),
    "ucas-aod": ("a.txt", "10 10 50 10 50 30 10 30 0 10 10 40 20\n" * 2),
    "cvat": (
        "a.xml",
        '<annotations><image name="a.tif" width="400" height="300" subset="train">'
        '<box label="a" xtl="1" ytl="2" xbr="30" ybr="40" rotation="9"/>'
        '<polygon label="b" points="1,1;9,2;12,9;5,14;0,8"/>'
        '<ellipse label="a" cx="50" cy="50" rx="9" ry="4"/></image></annotations>',
    ),
}
# The format to write, and the file to damage
WRITTEN = {
    "dota": ("dota-labels", "*.txt"),
    "yolo": ("yolo", "a.txt"),
    "data.yaml": ("yolo", "*.yaml"),
    "coco": ("coco", "*.json"),
    "labelme": ("labelme", "*.json"),
    "label-studio": ("label-studio", "*.json"),
    "task1": ("dota", "*ship.txt"),
    "csv": ("csv", "*.csv"),
    "geojson": ("geojson", "*.geojson"),
}


def sample(kind, folder):
    """What to read, and the file in it to damage."""
    raster = Raster(geotiff(folder / "a.tif", NOISE))
    if kind in TYPED:
        return folder, put(folder / TYPED[kind][0], TYPED[kind][1])
    boxes, (format, pattern) = [list(BOX.values()), [200, 100, 30, 20, -1]], WRITTEN[kind]
    found = aslant.Detections.from_boxes(
        boxes, [0, 1], ["car", "ship"], scores=[0.5, 0.9], raster=raster
    )
    aslant.write(found, out := folder / f"out.{format}", format)
    return out, next(folder.rglob(pattern))


@pytest.mark.parametrize("kind", [*TYPED, *WRITTEN])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_damaged_label_file_is_read_or_refused(kind, tmp_path, thorough, caplog, monkeypatch):
    def own_files(root, *depth):  # a damaged data.yaml may name any folder on the disk
        return walk(root, *depth) if tmp_path in root.parents else []

    monkeypatch.setattr(yolo_layout, "walk", own_files)
    caplog.set_level(logging.ERROR, "aslant")
    path, file = sample(kind, tmp_path)
    text, rng, faults, outcomes = file.read_text(), random.Random(0), {}, set()
    end = time.monotonic() + 120
    for _ in itertools.takewhile(
        lambda n: time.monotonic() < end, range(10**9 if thorough else 300)
    ):
        file.write_bytes(content := damaged(text, file.suffix.endswith("json"), rng))
        try:
            for found in aslant.read_predictions(path):
                assert np.isfinite(found.boxes).all()
                assert np.isfinite(found.scores).all()
            outcomes.add("read")
        except aslant.AslantError:
            outcomes.add("refused")
        except Exception as error:
            faults.setdefault(re.sub(r"\d+", "", repr(error))[:80], bytes(content[:700]))
    assert not faults
    assert outcomes == {"read", "refused"}
