"""The docs' examples run as they are written, except that training is cut short."""

import importlib
import inspect
import re
import shlex
import shutil
from pathlib import Path

import cv2
import pytest
from label_files import put
from maps import load_layer, save_layer
from shapely import MultiPoint
from small import build, rendered, settings
from vessels import write_scenes

import aslant
from aslant import synthetic
from aslant.cli.app import app
from aslant.imagery.raster import Raster
from aslant.networks import network
from aslant.presets import PRESETS
from aslant.training import planning, runs
from aslant.training.recipe import overlay

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    return [shlex.split(line, comments=True) for line in text.splitlines() if line.strip()]


@pytest.fixture
def follow(tmp_path, monkeypatch, command):
    """Runs a page's examples in order, in one folder. Returns what its Python defines."""

    def short(model, changes, *rest):
        small = settings(model) if model in PRESETS else {"batch": 2}
        return planning.new_state(model, overlay(changes, small | quick), *rest)

    def run(page):
        names = {}
        for language, text in blocks(page):
            if language == "python":
                exec(text, names)
            elif language == "toml":
                put(Path(text.split()[1]), text)
            for program, *arguments in commands(text) if language == "sh" else ():
                if program == "cp":
                    shutil.copy(*arguments)
                elif program not in ("pip", "make"):
                    code, _, said = command(*arguments)
                    assert (program, code) == ("aslant", 0), said
        return names

    quick = {"steps": 2, "validations": 1, "min_score": 0.3}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "new_state", short)
    monkeypatch.setattr(runs, "_export", lambda *arguments: None)
    return run


@pytest.fixture
def port(tmp_path):
    synthetic.write_scene(tmp_path / "port.tif")
    raster = Raster(tmp_path / "port.tif")
    whole = aslant.Detections.from_boxes([[640, 360, 1300, 800, 0]], [0], ["a"], raster=raster)
    zone = MultiPoint(whole.on_map("EPSG:4326")[0]).convex_hull
    save_layer(tmp_path / "berths.geojson", [zone], "EPSG:4326", name=["north"])


@pytest.mark.usefixtures("port")
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_short_examples(follow, page):
    found = follow(page)["found"]
    assert len(load_layer("ships.gpkg")[1]) == (found.scores > 0.5).sum() > 50


@pytest.mark.usefixtures("port")
def test_the_analysts_guide(follow):
    names = follow("docs/analyst.md")
    assert 0 < len(load_layer("long.geojson")[1]) < len(names["found"])
    assert "north,ship," in Path("ships-zones.csv").read_text()
    assert cv2.imread(next(Path("previews").iterdir())) is not None


def test_the_researchers_guide(follow):
    for seed, split in enumerate(["train", "val", "test"]):
        write_scenes(Path("DOTA", split), count=2, size=256, seed=seed)
    shutil.rmtree("DOTA/test/labelTxt")
    assert follow("docs/researcher.md")["scores"].classes.keys() == {"barge", "ship"}
    assert "+ EAAM" in Path("runs/eaam/table.md").read_text()
    assert {x.image for x in aslant.read_predictions("sky.zip")} == {"scene-0", "scene-1"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/[!_]*.py")), ids=lambda x: x.stem)
def test_a_benchmark_imports_only_what_exists(path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    assert importlib.import_module(f"benchmarks.{path.stem}").__doc__


def test_the_box_example(follow, capsys):
    follow("docs/boxes.md")
    assert capsys.readouterr().out.endswith("[0 2]\n")


def test_the_parts_that_the_architecture_page_adds(follow, monkeypatch):
    names = follow("docs/architecture.md")
    monkeypatch.setitem(network._BACKBONES, "mihe", names["PlainBackbone"])
    monkeypatch.setitem(network._HEADS, "rcnn", names["PlainHead"])
    model, batch = build("mihe-t")[0], rendered(2, 96)[0]
    sum(model.loss(*batch).values()).backward()
    assert all(x.grad.abs().sum() > 0 for x in model.backbone.parameters())
    assert [x.shape for x in model(batch.pixels)] == [(2, 144, 5), (2, 144, 2)]
    (entry,) = names["read"](put(Path("a.txt"), "tug 0 0 8 0 8 4 0 4"))
    assert entry.objects(["tug"], "a", None).boxes.tolist() == [[4, 2, 8, 4, 0]]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for language, text in blocks(page):
        for program, *arguments in commands(text) if language == "sh" else ():
            if program == "aslant":
                app.parse_args(arguments, exit_on_error=False, print_error=False)
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]


@pytest.mark.parametrize("name", [x for x in aslant.__all__ if x.islower() and x[0] != "_"])
def test_a_public_functions_signature_can_be_read(name):
    assert inspect.signature(getattr(aslant, name)).return_annotation is not inspect.Signature.empty
