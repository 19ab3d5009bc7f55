"""Several processes that train one network, under torchrun or started here."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import torch.distributed as dist

from aslant.errors import AslantError
from aslant.networks.devices import pick_device

_STEP_TIMEOUT = timedelta(minutes=20)  # NCCL does not notice that a process has died
_PATIENCE = timedelta(hours=12)  # the others wait while the first validates a large set
_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
_LOOPBACK["NCCL_SOCKET_IFNAME"] = "lo"


class Team(NamedTuple):
    """This process's place. The first leads: it alone validates and writes the run."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    patient: Any = None  # a gloo group, for the waits that may be long

    def device(self, name: str) -> torch.device:
        device = pick_device(name)
        if self.size == 1 or device.type == "cpu":
            return device
        if device.type != "cuda" or torch.cuda.device_count() < self.local_size:
            raise AslantError(
                f"There are not {self.local_size} CUDA devices here. Give fewer, or --device cpu."
            )
        torch.cuda.set_device(self.local_rank)
        return torch.device("cuda", self.local_rank)

    def announce(self, message: Any = None) -> Any:
        """What the leader passes, in every process. It goes by gloo, so no GPU waits for it."""
        held = [message]
        if self.size > 1:
            dist.broadcast_object_list(held, src=0, group=self.patient)
        return held[0]

    def wait_for_all(self) -> None:
        if self.size > 1:
            dist.barrier(self.patient)


@contextmanager
def _joined(team: Team, **meeting: Any) -> Iterator[Team]:
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(
        backend, timeout=_STEP_TIMEOUT, rank=team.rank, world_size=team.size, **meeting
    )
    try:
        yield team._replace(patient=dist.new_group(timeout=_PATIENCE, backend="gloo"))
    except BaseException:
        # NCCL would wait for a step that will never end.
        if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def _start_follower(rank: int, size: int, folder: Path) -> subprocess.Popen[bytes]:
    # A new interpreter, and not multiprocessing's, which would run the user's script again.
    line = [sys.executable, "-m", __name__, str(rank), str(size), str(folder)]
    paths = os.pathsep.join(filter(None, sys.path))
    own = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "PYTHONPATH": paths}
    return subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | own
    )


@contextmanager
def _own_team(size: int, work: Callable[[Team], None]) -> Iterator[Team]:
    """They meet in a private folder and talk over the loopback, so no port is open to others."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(patch.dict(os.environ, _LOOPBACK))
        stack.callback(torch.set_num_threads, threads := torch.get_num_threads())
        torch.set_num_threads(max(1, threads // size))
        followers = [stack.enter_context(_start_follower(i, size, folder)) for i in range(1, size)]
        for follower in followers:
            stack.callback(follower.kill)
        for follower in followers:
            assert follower.stdin is not None
            assert follower.stdout is not None
            pickle.dump(work, follower.stdin)
            follower.stdin.flush()
            if not follower.stdout.readline():
                raise AslantError("A training process did not start. Its own message is above.")
        with _joined(Team(0, size, 0, size), init_method=(folder / "store").as_uri()) as team:
            try:
                yield team
            except BaseException:
                for follower in followers:  # before they can complain of the lost connection
                    follower.kill()
                raise


def run_together(work: Callable[[Team], None], devices: int) -> None:
    """Call `work` in each process: torchrun's, or else this one and `devices - 1` new ones."""
    keys = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    if all(key in os.environ for key in keys) and int(os.environ["WORLD_SIZE"]) > 1:
        with _joined(Team(*(int(os.environ[key]) for key in keys))) as team:
            work(team)
    elif devices > 1:
        with _own_team(devices, work) as team:
            work(team)
    else:
        work(Team())


def _follow(rank: int, size: int, folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the leader ends it
    work = pickle.load(sys.stdin.buffer)  # from the leader's own pipe
    print("ready", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with _joined(Team(rank, size, rank, size), init_method=(folder / "store").as_uri()) as team:
        work(team)


if __name__ == "__main__":
    _follow(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
