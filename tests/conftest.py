import os

# Before any import reads them. Test processes share the cores, and OpenMP stalls when they do.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from playwright.sync_api import sync_playwright

from aslant.cli.app import run
from aslant.synthetic import write_scenes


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
def demo(tmp_path_factory, worker_id):
    """The output of `aslant demo`, made once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "demo"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "found.csv").exists():
            assert run(["demo", "-o", str(folder)]) == 0
    return folder


@pytest.fixture
def trained(demo):
    """A run folder whose model finds the rendered vessels."""
    return demo / "run"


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
