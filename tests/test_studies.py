"""Studies, and the recipes that ship."""

import csv
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from label_files import put, tags
from small import build, settings
from vessels import render, write_scenes

import aslant
from aslant import AslantError
from aslant.imagery.raster import Raster
from aslant.model_files import read_spec
from aslant.networks.sizes import multiply_adds
from aslant.training import runs
from aslant.training.learner import Learner
from aslant.training.recipe import read_recipe
from aslant.training.studies import read_study

ROOT = Path(__file__).parents[1]
STUDY = """
seeds = [0, 1]
side = 128
[set]
stage_widths = [8, 8, 8, 8]
stage_blocks = [0, 0, 0, 0]
tower_depth = 1
crop = 96
steps = 60
batch = 4
validations = 1
int8 = false
[[rows]]
name = "=narrow|"
set = { neck_width = 8 }
published = { mAP = 50 }
[[rows]]
name = "wide"
set = { neck_width = 16 }
"""


def test_a_study_resumes_and_tabulates_its_runs(scenes, tmp_path, monkeypatch, command):
    file, out, steps, step = put(tmp_path / "s.toml", STUDY), tmp_path / "out", [], Learner.step

    def counted(*arguments):
        steps.append(1)
        if len(steps) == 121:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", counted)
    assert command("study", file, scenes, "-o", out)[0] == 130
    assert "spread" not in (out / "table.md").read_text()
    code, printed, _ = command("study", file, scenes, "-o", out)
    assert (code, len(steps), printed) == (0, 4 * 60 + 1, (out / "table.md").read_text())
    narrow, wide = csv.DictReader((out / "table.csv").read_text().splitlines())
    scores = [aslant.evaluate(scenes, out / "wide" / f"seed-{i}").map50 for i in (0, 1)]
    measured = float(wide["AP50"]), float(wide["AP50 spread"])
    assert measured == pytest.approx((np.mean(scores), np.std(scores, ddof=1)), abs=0.01)
    assert min(measured) > 0
    assert (narrow["row"], narrow["published mAP"], wide["seeds"]) == ("'=narrow|", "50.00", "2")
    assert (out / "accuracy-latency.png").stat().st_size > 10_000
    together = aslant.study(file, scenes, tmp_path / "side-by-side", jobs=2, seeds=[0], workers=1)
    assert together[0].ap50 != together[1].ap50 == pytest.approx([scores[0]])
    write_scenes(tmp_path / "other", count=4, size=128, seed=5)
    assert "other images" in command("study", file, tmp_path / "other", "-o", out)[2]
    assert "trains on" in command("study", file, scenes, "-o", out, "--set=train_on=train,val")[2]
    put(file, STUDY.replace("batch = 4", ""))
    assert "other settings" in command("study", file, scenes, "-o", out)[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("neck_width = 16", "neck_widht = 16", "row 'wide'.*Did you mean 'neck_width'"),
        ('"wide"', '"Narrow"', "distinct names"),
        ('"wide"', '".."', "s.toml"),
        ("[0, 1]", "[1, 1]", "repeated"),
        ("side =", "sides =", "Did you mean 'side'"),
    ],
)
def test_a_bad_study_stops_before_any_training(tmp_path, old, new, message):
    with pytest.raises(AslantError, match=message):
        aslant.study(put(tmp_path / "s.toml", STUDY.replace(old, new)), dry_run=True)


@pytest.mark.parametrize("file", sorted(ROOT.glob("studies/*.toml")), ids=lambda path: path.stem)
def test_the_shipped_studies_have_rows_that_differ(file):
    rows = read_study(file, {})[1]
    assert len({repr(row.settings) for row in rows}) == len(rows) >= 5


def test_a_dry_run_gives_table_1s_sizes(tmp_path):
    text = (ROOT / "studies" / "mihe-table-1.toml").read_text()
    small = put(
        tmp_path / "s.toml", text.replace('recipe = "../recipes/mihe-dota.toml"', "side = 128")
    )
    for row in aslant.study(small, dry_run=True, proposals=8):
        assert row.sizes["backbone_parameters"] / 1e6 == pytest.approx(row.published["M"], abs=0.1)
        at_1024 = 64 * row.sizes["backbone_multiply_adds"] / 1e9
        assert 0.88 < at_1024 / row.published["G"] < 1.02


def test_multiply_adds_are_those_of_the_layers():
    network, total = build("swift-n")[0], []
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(
                lambda x, _, y: total.append(y.numel() * x.weight[0].numel())
            )
    assert multiply_adds(network, 128)["multiply_adds"] == sum(total)


def vessels(count):
    return [render(128, np.random.default_rng(seed)) for seed in range(count)]


def dota(folder):
    for seed, split in enumerate(("train", "val", "test")):
        write_scenes(folder / split, count=5, size=128, seed=seed)
    for path in (folder / "test" / "labelTxt").iterdir():
        path.unlink()
    for path in folder.glob("*/labelTxt/*.txt"):
        path.write_text("imagesource:GoogleEarth\ngsd:0.3\n" + path.read_text())


def hrsc2016(folder):
    for i, (pixels, objects) in enumerate(vessels(10)):
        put(folder / "FullDataSet" / "AllImages" / f"{i}.bmp", pixels=pixels)
        keys = "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"
        ships = (tags(Class_ID=1, **dict(zip(keys, x, strict=True))) for x in objects.boxes)
        text = tags(HRSC_Image=tags(HRSC_Objects="".join(tags(HRSC_Object=x) for x in ships)))
        put(folder / "FullDataSet" / "Annotations" / f"{i}.xml", text)
    for split, members in {
        "train": "0123",
        "val": "45",
        "trainval": "012345",
        "test": "6789",
    }.items():
        put(folder / "ImageSets" / f"{split}.txt", "\n".join(members))


def ucas_aod(folder):
    for i, (pixels, objects) in enumerate(vessels(10)):
        path = put(folder / ("CAR", "PLANE")[i % 2] / f"P{i // 2:04}.png", pixels=pixels)
        rows = np.pad(objects.corners.reshape(-1, 8), ((0, 0), (0, 5)), constant_values=1)
        np.savetxt(path.with_suffix(".txt"), rows, "%e", "\t")


@pytest.mark.parametrize(
    ("recipe", "layout", "model", "counts"),
    [
        ("dota-single", dota, "oriented-rcnn-r50", (10, 5)),
        ("dota-multi", dota, "skynet-r50", (10, 5)),
        ("hrsc2016", hrsc2016, "retinanet-r50", (6, 4)),
        ("ucas-aod", ucas_aod, "oriented-rcnn-r50", (7, 2)),
        ("mihe-dota", dota, "mihe-s", (8, 1)),
        ("mihe-hrsc2016", hrsc2016, "mihe-retinanet-r50", (4, 4)),
        ("mihe-ucas-aod", ucas_aod, "mihe-r101", (7, 2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recipe_trains_on_its_sets_layout(recipe, layout, model, counts, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "export_onnx", lambda network: b"")
    file, data, seen, crops = ROOT / "recipes" / f"{recipe}.toml", tmp_path / "data", [], runs.Crops
    monkeypatch.setattr(runs, "Crops", lambda *given: seen.extend(given[0]) or crops(*given))
    layout(data)
    run = aslant.train(data, model, tmp_path / "run", recipe=file, **settings(model, steps=3))
    source = read_recipe(file).get("sources", {}).get("*", {})
    split = "val" if recipe.startswith("dota") else "test"
    scored = aslant.read_dataset(data, split, **source)
    assert (len(seen), len(scored)) == counts
    assert split == "val" or not {x.path for x in seen} & {x.path for x in scored}
    assert read_spec(run / "best.safetensors").clip_sigmas == (3 if "mihe" in recipe else None)
    scores = aslant.evaluate(data, run / "best.safetensors", split=split, recipe=file)
    assert sum(x.objects for x in scores.classes.values()) == sum(len(x.objects) for x in scored)


def test_pixels_are_clipped_to_three_deviations_of_their_image():
    pixels = np.random.default_rng(0).normal([60, 100, 140], 10, (200, 200, 3)).astype(np.uint8)
    pixels[0, :2] = [[0], [255]]
    clipped = Raster(pixels, clip_sigmas=3).read()
    assert clipped[0, :2].ravel().tolist() == pytest.approx([30, 70, 110, 90, 130, 170], abs=1)
    assert (clipped == pixels).mean() > 0.99


def test_results_are_zipped_for_dotas_server(trained, scenes, tmp_path):
    for name in ("folder", "results.zip"):
        aslant.predict(scenes / "val" / "images", trained, tmp_path / name, format="dota")
    with zipfile.ZipFile(tmp_path / "results.zip") as archive:
        zipped = {name: archive.read(name) for name in archive.namelist()}
    assert zipped == {path.name: path.read_bytes() for path in (tmp_path / "folder").iterdir()}
    assert list(zipped) == ["Task1_barge.txt", "Task1_ship.txt"]
