"""The subcommands put together, and how errors and messages reach the terminal."""

import gc
import logging
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

import aslant
from aslant.cli.check import check
from aslant.cli.convert import convert
from aslant.cli.demo import demo
from aslant.cli.evaluate import evaluate
from aslant.cli.export import export
from aslant.cli.info import info
from aslant.cli.predict import predict
from aslant.cli.study import study
from aslant.cli.train import train

_USER_ERROR, _INTERRUPTED = 2, 130

app = App(
    name="aslant",
    help="Find rotated objects in aerial, satellite and radar images.",
    version=aslant.__version__,
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _command in (demo, predict, train, evaluate, study, export, check, convert, info):
    app.command(_command)


class _Messages(logging.Handler):
    """Looks up `sys.stderr` each time, since a progress bar stands in for it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    log, handler = logging.getLogger("aslant"), _Messages()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (aslant.AslantError, CycloptsError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _USER_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        log.removeHandler(handler)


def main() -> None:
    # Imports make a million objects that live to the end. Searching them for garbage, as they
    # load and again at exit, would be a quarter of a short command's time.
    gc.set_threshold(200_000)
    # NumPy and OpenCV each bring an OpenBLAS, whose idle threads would spin on every other core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    code = run(sys.argv[1:])
    if "triton" not in sys.modules:  # which torch loads, and which reports frozen objects as leaks
        gc.freeze()
    sys.exit(code)
