"""Timing calls and whole processes."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Setting(NamedTuple):
    data: Path
    model: Path | None
    peer: Path | None
    work: Path
    dataset: str
    minutes: float
    device: str
    runs: Path | None

    def has(self, name):
        return bool(getattr(self, name)) and getattr(self, name).exists()


def seconds(call, repeats=5, warm=1):
    """The median time of a call."""
    times = []
    for _ in range(warm + repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm:])


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str


# A child's peak memory starts at its parent's, so a small process stands in between.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print("\\n", time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process(*line, repeats=1, **options):
    """Run a command to its end; of several runs, the middle one."""
    runs = []
    for _ in range(repeats):
        watched = [sys.executable, "-S", "-c", _WATCH, *map(str, line)]
        done = subprocess.run(watched, capture_output=True, text=True, **options)
        if done.returncode:
            raise SystemExit(f"{line} failed:\n{done.stderr[-3000:]}")
        output, elapsed, peak = (
            done.stdout.rsplit(None, 2)
            if len(done.stdout.split()) > 2
            else ("", *done.stdout.split())
        )
        runs.append(Process(float(elapsed), int(peak) / 1024, output.strip()))
    return sorted(runs)[len(runs) // 2]


def command(*arguments, **options):
    return process(Path(sys.executable).with_name("aslant"), *arguments, **options)


def peer(setting, *arguments, **options):
    """Run `peer.py` in the peers' environment, with their reporting and downloads switched off."""
    home = setting.work / "peer-home"
    home.mkdir(exist_ok=True)
    # CI silences OpenVINO and NNCF; offline, Ultralytics sends nothing and fetches nothing.
    quiet = {"CI": "true", "OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
    quiet |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(home)}
    script = Path(__file__).with_name("peer.py")
    line = setting.peer.absolute(), script, *arguments
    return process(*line, env={**os.environ, **quiet}, cwd=setting.work, **options)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles):
    row(*titles)
    row(*["---"] * len(titles))
