import os

# Before any import reads them. Test processes share the cores, and OpenMP stalls when they do.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from pathlib import Path

import pytest
from filelock import FileLock

from aslant.cli.app import run
from aslant.synthetic import write_scenes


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
