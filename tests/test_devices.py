"""Several processes over gloo on the loopback, and what a CPU can show of the GPU's path."""

import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from small import build, crop, enliven, rendered, settings, share_matched
from torch.utils._python_dispatch import TorchDispatchMode
from vessels import render

import aslant
from aslant.inference.batching import Batcher
from aslant.inference.torch_runtime import lane, torch_detector
from aslant.networks.heads.proposals import survivors
from aslant.networks.matching import Targets
from aslant.networks.weights import load_network
from aslant.training.learner import Learner
from aslant.training.run_folder import RunFolder
from aslant.training.sampling import collate
from aslant.training.team import run_together

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
KINDS = ["swift-n", "skynet-r18", "retinanet-r18", "mihe-t"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def learner_for(preset, processes=1, device=CPU):
    # With every anchor and RoI taken, and no path dropped, a step draws nothing at random.
    fixed = {"anchor_samples": 20_000, "roi_samples": 256, "roi_jitter": 0, "drop_path": 0}
    network, recipe = build(preset, **fixed, top_k=1, precision="fp32", clip=1e9)
    enliven(network)
    if proposer := getattr(network.head, "proposer", None):
        proposer.output.weight.data /= 10  # a box at an offset's limit faces either way by rounding
    if gate := getattr(getattr(network.head, "mixture", None), "gate", None):
        gate.weight.data[1:] = gate.weight.data[0] * torch.tensor([[-1], [0]])  # none for the third
    return Learner(network, recipe, device, processes)


def four_crops():
    """The second and the fourth, which are one process's, have no objects."""
    rng = np.random.default_rng(3)
    full = [crop(x, y.boxes, y.labels) for x, y in (render(96, rng) for _ in range(2))]
    empty = [crop(rng.integers(256, size=(96, 96, 3), dtype=np.uint8)) for _ in range(2)]
    return [full[0], empty[0], full[1], empty[1]]


def gradient_of(learner, crops):
    values = learner.gradients(collate(crops))
    weights = learner.network.parameters()
    return values, torch.cat([x.grad.flatten() for x in weights if x.grad is not None]).cpu()


def share_a_batch(results, team):
    for preset in KINDS:
        learner, own = learner_for(preset, team.size), four_crops()[team.rank :: team.size]
        results[preset] = *gradient_of(learner, own), dict(learner.network.named_buffers())


def test_two_processes_get_the_gradient_of_the_joint_batch():
    run_together(partial(share_a_batch, results := {}), devices=2)
    for preset in KINDS:
        learner = learner_for(preset)
        values, gradient = gradient_of(learner, four_crops())
        assert results[preset][0] == pytest.approx(values, rel=1e-3, abs=1e-6)
        assert (results[preset][1] - gradient).norm() < 2e-3 * gradient.norm()
        for name, buffer in learner.network.named_buffers():
            if "running" in name:
                torch.testing.assert_close(results[preset][2][name], buffer, atol=1e-4, rtol=1e-4)
    assert results["skynet-r18"][0]["expert_2"] == 0


def flags(**changes):
    options = settings("swift-n", steps=40, validations=1, int8=False, device="cpu", **changes)
    options |= {"stage_blocks": (0, 0, 0, 1)}  # quick to export
    return [f"--set={key}={json.dumps(value)}" for key, value in options.items()]


def on_two_nodes(scenes, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    line += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    work, nodes = ["-m", "aslant", "train", scenes, "-o", "run", *flags()], []
    for rank in "01":
        (folder / rank).mkdir()
        place = {"cwd": folder / rank, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}}
        nodes.append(subprocess.Popen([*line, f"--node-rank={rank}", *work], **place))
    assert [node.wait() for node in nodes] == [0, 0]
    assert not any((folder / "1").iterdir())  # only the first writes
    return folder / "0" / "run"


def test_a_killed_run_on_two_devices_ends_as_one_under_torchrun_does(scenes, tmp_path):
    killed = tmp_path / "killed"
    line = [
        sys.executable,
        "-m",
        "aslant",
        "train",
        scenes,
        "--devices=2",
        "--resume",
        "-o",
        killed,
    ]
    with subprocess.Popen([*line, *flags(checkpoint_seconds=0)]) as process:
        while not ((state := RunFolder(killed).read_state()) and state.step >= 3):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert RunFolder(killed).read_state().step < 40
    done = subprocess.run([*line, *flags(checkpoint_seconds=99)], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "Exporting."), done.stderr
    runs = killed, on_two_nodes(scenes, tmp_path)
    assert all(RunFolder(run).finished for run in runs)
    torch.testing.assert_close(*(load_file(x / "last.safetensors") for x in runs), atol=0, rtol=0)


def test_a_batch_must_divide_among_the_devices(scenes, tmp_path, command):
    code, _, said = command("train", scenes, "--devices=2", "-o", tmp_path, *flags(batch=3))
    assert (code, "--set batch=4" in said) == (2, True)


class Waits(TorchDispatchMode):
    """Counts the operations at which a host must wait for its device, on `meta` tensors.

    Those whose result depends on values are given a made-up one; any other such would fail.
    """

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        if name in ("nms", "nonzero"):
            self.counts[name] += 1
            return args[0].new_empty((4, 1)[: 1 + (name == "nonzero")], dtype=torch.long)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("preset", "waits"),
    [("swift-n", {}), ("retinanet-r18", {}), ("skynet-r18", {"nms": 5, "nonzero": 3})],
)
@pytest.mark.parametrize("images", [1, 6])
def test_a_loss_never_waits_for_the_device_image_by_image(preset, waits, images):
    network, (pixels, targets) = build(preset)[0].to("meta"), rendered(images, 96)[0]
    with Waits() as watch:
        values = network.loss(pixels.to("meta"), Targets(*(x.to("meta") for x in targets)))
        sum(value for name, value in values.items() if name.startswith("loss_")).backward()
    assert watch.counts == waits


def test_proposals_of_a_whole_batch_are_suppressed_as_each_images_are():
    torch.manual_seed(0)
    corners = torch.rand(5, 400, 2) * 30 - 10
    bounds = torch.cat([corners, corners + 40 + 9 * torch.rand(5, 400, 2)], 2)
    alone = survivors(bounds, together=False)
    assert 0.05 < alone.float().mean() < 0.5
    assert torch.equal(survivors(bounds, together=True), alone)


def test_waiting_tiles_are_batched_and_each_gets_its_own_result():
    sizes = []

    def slow(tiles):
        sizes.append(len(tiles))
        time.sleep(0.02)
        if any(tile[0, 0, 0] == 99 for tile in tiles):
            raise MemoryError
        return np.stack(tiles), -np.stack(tiles)

    batcher = Batcher([slow, slow], most_pixels=4 * 8 * 8)
    tiles = [np.full((1, 8, 8 + 8 * (i % 5 == 0), 1), i) for i in range(40)]
    with ThreadPoolExecutor(16) as pool:
        assert all(
            map(np.array_equal, tiles, (x[0] for x in pool.map(batcher, tiles)), strict=True)
        )
    assert (sum(sizes), max(sizes)) == (40, 4)
    with pytest.raises(MemoryError):
        batcher(np.full((1, 8, 8, 1), 99))


def test_batched_tiles_give_the_same_objects(trained):
    network, pixels = (
        load_network(trained / "best.safetensors"),
        render(900, np.random.default_rng(0))[0],
    )
    plain = torch_detector(network, CPU, "fp32")
    shared = Batcher([lane(network, CPU, "fp32")], 2**22)
    first, second = (
        x.predict(pixels, scales=[1, 0.9, 1.1])
        for x in (plain, aslant.Detector(plain.spec, plain.runtime, shared, 3))
    )
    assert len(first) > 30
    assert second.boxes == pytest.approx(first.boxes, abs=1e-2)


def test_the_cpus_runtime_leaves_cuda_alone(monkeypatch):
    monkeypatch.delattr(torch.cuda, "stream")  # even given None, it asks for a GPU
    boxes, _ = torch_detector(build("swift-n")[0], CPU, "auto").runtime(
        np.zeros((1, 64, 64, 3), np.uint8)
    )
    assert boxes.shape == (1, 84, 5)


def test_fp16_gives_the_gradient_of_fp32():
    found = []
    for precision in ("fp32", "fp16"):
        network, recipe = build("swift-n", precision=precision)
        found.append(gradient_of(Learner(network, recipe, CPU), four_crops())[1])
    assert (found[1] - found[0]).norm() < 0.1 * found[0].norm()


def test_the_fp16_loss_scale_recovers_from_an_overflow():
    learner, batch = Learner(*build("swift-n", precision="fp16"), CPU), rendered(1, 128)[0]
    plain = learner.network.head.loss
    learner.network.head.loss = lambda *x: {k: v * 1e30 for k, v in plain(*x).items()}
    learner.loss_scale = 4
    learner.step(batch, 1, 0.5)
    del learner.network.head.loss
    scales = [learner.loss_scale]
    for step in (2, 200, 400):
        learner.step(batch, step, 0.5)
        scales.append(learner.loss_scale)
    assert scales == [2, 2, 4, 8]


@needs_cuda
@pytest.mark.parametrize("preset", KINDS)
def test_cuda_predicts_what_the_cpu_does(preset, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    network, tiles = enliven(build(preset)[0]), list(rendered(4, 128)[0].pixels.numpy()[:, None])
    on_cpu = list(map(torch_detector(network, CPU, "fp32").runtime, tiles))
    with ThreadPoolExecutor(4) as pool:
        on_cuda = list(pool.map(torch_detector(network, CUDA, "fp32").shared, tiles))
    for first, second in zip(on_cpu, on_cuda, strict=True):
        assert share_matched([x[0] for x in first], [x[0] for x in second], 0.05, 1e-3) > 0.95


@needs_cuda
@pytest.mark.parametrize("preset", KINDS)
def test_cuda_gives_the_cpus_gradient(preset, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    first, second = (gradient_of(learner_for(preset, 1, x), four_crops())[1] for x in (CPU, CUDA))
    assert (second - first).norm() < 0.02 * first.norm()


@needs_cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_run_on_cuda_learns(scenes, tmp_path, precision):
    small = settings("swift-n", steps=300, batch=8, int8=False, precision=precision, device="cuda")
    run = aslant.train(scenes, output=tmp_path, **small)
    assert aslant.evaluate(scenes, run, device="cuda").map50 > 50
