import os

# Before any import reads them. Test processes share the cores, and OpenMP stalls when they do.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from vessels import write_scenes

import aslant
from aslant.cli.app import run


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="kill and fuzz at full length")


@pytest.fixture
def thorough(request):
    return request.config.getoption("--thorough")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small rendered data set in DOTA's layout."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder / "train", count=4, size=128, seed=11)
    write_scenes(folder / "val", count=4, size=256, seed=12)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory, worker_id):
    """A run folder whose model finds the rendered vessels, made once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "trained"
    small = {"stage_widths": (16, 32, 48, 48), "stage_blocks": (0, 1, 1, 1), "neck_width": 32}
    crops = {"scale": 1.0, "crop": 128, "tile": 512, "overlap": 0.25}
    schedule = {"steps": 600, "learning_rate": 8e-3, "warmup": 20, "validations": 2}
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "run" / "model.onnx").exists():
            write_scenes(folder / "data" / "train", count=64, size=256, seed=1)
            write_scenes(folder / "data" / "val", count=16, size=256, seed=2)
            aslant.train(folder / "data", output=folder / "run", **small, **crops, **schedule)
    return folder / "run"


@pytest.fixture
def command(capsys):
    """Runs a command line; returns its exit code, standard output and standard error."""

    def call(*arguments):
        code = run([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def page():
    """A tab in headless Chromium. A script error, a dialog or a request fails the test."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    faults = []
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()
        tab.on("pageerror", faults.append)
        tab.on("dialog", faults.append)
        tab.on("request", lambda x: x.url.startswith(("file:", "data:")) or faults.append(x.url))
        yield tab
    assert not faults
