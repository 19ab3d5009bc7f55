import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

from benchmarks.measuring import Setting

PARTS = (
    "geometry",
    "papers",
    "networks",
    "pipelines",
    "scale",
    "stability",
    "labels",
    "growth",
    "review_page",
    "presets",
    "start_up",
    "training",
    "trade_off",
    "gpu",
    "large_sets",
    "fine_tuning",
    "peer_training",
)
ON_REQUEST = PARTS[-4:]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all but the last four"
)
parser.add_argument(
    "--data", type=Path, default=Path("../shared/data"), help="the public data sets"
)
parser.add_argument("--model", type=Path, help="a run folder, trained on hrsc")
parser.add_argument("--runs", type=Path, help="a folder of such runs and studies, for trade_off")
parser.add_argument("--peer", type=Path, help="the Python of an environment with the peers")
parser.add_argument("--set", default="hrsc", help="the data set for peer_training")
parser.add_argument("--minutes", type=float, default=12, help="for peer_training")
parser.add_argument("--device", default="cuda", help="for gpu; cpu only tries it out")
parser.add_argument("--work", type=Path, help="where to keep generated inputs between runs")
arguments = parser.parse_args()
if strangers := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {min(strangers)}")

print(f"{platform.machine()}, {os.process_cpu_count()} cores, Python {platform.python_version()}")
with tempfile.TemporaryDirectory() as scratch:
    work = arguments.work or Path(scratch)
    work.mkdir(parents=True, exist_ok=True)
    setting = Setting(
        arguments.data.resolve(),
        arguments.model and arguments.model.resolve(),
        arguments.peer,
        work.resolve(),
        arguments.set,
        arguments.minutes,
        arguments.device,
        arguments.runs,
    )
    for part in arguments.parts or [name for name in PARTS if name not in ON_REQUEST]:
        module = importlib.import_module(f"benchmarks.{part}")
        print(f"\n## {module.__doc__.splitlines()[0]}\n", flush=True)
        if lacking := [name for name in module.NEEDS if not setting.has(name)]:
            print(f"Not run: it needs --{', --'.join(lacking)}.")
        else:
            module.run(setting)
