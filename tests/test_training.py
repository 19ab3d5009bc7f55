import csv
import json
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import timm
import torch
from maps import geotiff
from safetensors.torch import load_file, save_file
from small import build, rendered, settings
from vessels import render

import aslant
from aslant import AslantError
from aslant.api import models
from aslant.imagery.raster import Raster
from aslant.model_files import read_spec
from aslant.training import loop, runs
from aslant.training.learner import Learner, rate_factor
from aslant.training.muon import orthogonalise
from aslant.training.planning import check_same
from aslant.training.recipe import Recipe, overlay, resolve
from aslant.training.run_folder import RunFolder, RunState
from aslant.training.sampling import Crops


@pytest.fixture
def train(scenes, monkeypatch):
    """Trains a small network. Its export, which has tests of its own, is an empty file."""
    monkeypatch.setattr(runs, "export_onnx", lambda network: b"")

    def call(output, preset="mihe-t", model=None, data=scenes, **changes):
        options = overlay(
            settings(preset, steps=6, validations=1, device="cpu", int8=False), changes
        )
        return aslant.train(data, model or preset, output, **options)

    return call


def weights(folder):
    return load_file(folder / "last.safetensors")


def interrupt(train, folder, monkeypatch, **changes):
    step = Learner.step

    def fourth_fails(self, batch, number, progress):
        if number == 3:
            raise KeyboardInterrupt
        return step(self, batch, number, progress)

    with monkeypatch.context() as patched:
        patched.setattr(Learner, "step", fourth_fails)
        with pytest.raises(KeyboardInterrupt):
            train(folder, checkpoint_seconds=0, **changes)


@pytest.mark.parametrize("preset", ["swift-n", "mihe-t", "skynet-r18", "retinanet-r50"])
def test_a_seed_repeats_a_run_even_through_an_interruption(preset, train, tmp_path, monkeypatch):
    whole = weights(train(tmp_path / "whole", preset))
    interrupt(train, tmp_path / "broken", monkeypatch, preset=preset)
    assert RunFolder(tmp_path / "broken").read_state().step == 3
    resumed = weights(train(tmp_path / "broken", preset, resume=True))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    other = weights(train(tmp_path / "other", preset, seed=1))
    assert any(not torch.equal(other[name], whole[name]) for name in whole)


def test_a_killed_process_resumes_to_the_same_weights(train, scenes, tmp_path):
    options = settings("mihe-t", steps=30, validations=1, checkpoint_seconds=0, device="cpu")
    flags = [f"--set={key}={json.dumps(value)}" for key, value in options.items()]
    folder = RunFolder(tmp_path / "killed")
    line = [sys.executable, "-m", "aslant", "train", scenes, "--model=mihe-t", "-o", folder.path]
    with subprocess.Popen([*line, *flags]) as process:
        while not ((state := folder.read_state()) and state.step >= 2):
            assert process.poll() is None
            time.sleep(0.02)
        with pytest.raises(AslantError, match="Another run"):
            train(folder.path, steps=30, resume=True)
        process.kill()
    assert folder.read_state().step < 30
    resumed = weights(train(folder.path, steps=30, resume=True, checkpoint_seconds=99))
    torch.testing.assert_close(
        resumed, weights(train(tmp_path / "whole", steps=30)), atol=0, rtol=0
    )
    assert not list(folder.path.glob(".*.draft"))


def test_no_run_is_overwritten_or_resumed_as_another(train, tmp_path, monkeypatch):
    interrupt(train, tmp_path, monkeypatch)
    with pytest.raises(AslantError, match="--resume"):
        train(tmp_path)
    with pytest.raises(AslantError, match="batch = 2, not 3"):
        train(tmp_path, resume=True, batch=3)
    train(tmp_path, resume=True)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(AslantError, match="finished run"):
        train(tmp_path)
    train(tmp_path, resume=True)
    with pytest.raises(AslantError, match="steps = 6, not 9"):
        train(tmp_path, resume=True, steps=9)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_runs_recipe_repeats_it(train, scenes, tmp_path):
    first = train(tmp_path / "a", seed=5)
    second = aslant.train(scenes, "mihe-t", tmp_path / "b", recipe=first / "recipe.toml")
    torch.testing.assert_close(weights(second), weights(first), atol=0, rtol=0)


def test_the_whole_schedule_fits_a_time_budget(train, tmp_path, monkeypatch):
    clock, shares = SimpleNamespace(now=0.0), []

    def slowing_step(self, batch, number, progress):
        shares.append(progress)
        clock.now += 2 if clock.now < 200 else 5
        return {"loss_x": 1.0, "gradient": 1.0}

    monkeypatch.setattr(Learner, "step", slowing_step)
    for module in (loop, models):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    train(tmp_path, time="10m", checkpoint_seconds=1000)
    assert 540 < clock.now < 600
    assert shares == sorted(shares)
    assert shares[100] == pytest.approx(200 / clock.now, abs=0.01)
    assert shares[-1] > 0.98


def test_metrics_have_losses_scores_and_expert_shares(train, tmp_path):
    train(tmp_path, "skynet-r18", validations=2)
    with (tmp_path / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in rows if row["map50"]] == ["3", "6"]
    assert sum(float(rows[-1][f"expert_{i}"]) for i in range(3)) == pytest.approx(2)


def test_training_goes_on_from_a_models_weights(train, tmp_path):
    parent = train(tmp_path / "a", "skynet-r18")
    child = train(tmp_path / "b", "skynet-r18", model=parent, seed=9, learning_rate=1e-9)
    name = "neck.lateral.0.weight"
    torch.testing.assert_close(weights(child)[name], weights(parent)[name])


def test_local_pretrained_weights_are_used_and_the_first_stage_stays_frozen(train, tmp_path):
    source = timm.create_model("test_resnet").state_dict()
    source["layer4.0.bn2.weight"] += 0.5
    save_file(source, tmp_path / "w.safetensors")
    ours = weights(train(tmp_path / "run", "skynet-r18", pretrained=tmp_path / "w.safetensors"))
    for name in ("conv1.0.weight", "bn1.running_mean", "layer1.0.conv1.weight"):
        assert torch.equal(ours[f"backbone.model.{name}"], source[name])
    moved = ours["backbone.model.layer4.0.conv2.weight"] - source["layer4.0.conv2.weight"]
    assert 0 < moved.abs().max() < 6 * 0.004  # Adam moves a weight by about its rate a step


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet"])
@pytest.mark.parametrize("name", ["missing.safetensors", "foreign.safetensors"])
def test_without_its_pretrained_weights_training_stops(train, tmp_path, backbone, name):
    save_file({"x": torch.zeros(1)}, tmp_path / "foreign.safetensors")
    with pytest.raises(AslantError, match=f"Cannot get pretrained weights.*{name}"):
        train(tmp_path / "run", "skynet-r18", backbone=backbone, pretrained=tmp_path / name)


def test_several_sets_merge_under_a_class_map_with_their_own_scales(train, scenes, tmp_path):
    aslant.convert(scenes, tmp_path / "other", "yolo", class_map={"ship": "boat", "barge": "raft"})
    (tmp_path / "r.toml").write_text(
        '[class_map]\nboat = "ship"\n[sources.other]\nscale = 0.5\nclasses = ["ship", "raft"]\n'
    )
    seen = []
    with patch.object(runs, "Crops", side_effect=lambda *x: seen.append(x[0]) or Crops(*x)):
        data = [scenes, tmp_path / "other"]
        run = train(tmp_path / "run", "swift-n", data=data, recipe=tmp_path / "r.toml", scale=1)
    assert read_spec(run / "best.safetensors").classes == ("barge", "ship", "raft")
    assert {(x.scale, *x.unlabelled) for x in seen[0]} == {(None, "raft"), (0.5, "barge")}
    with pytest.raises(AslantError, match="Unknown source 'other'"):
        train(tmp_path / "again", recipe=tmp_path / "r.toml")


@pytest.mark.parametrize("preset", ["swift-n", "skynet-r18"])
@pytest.mark.parametrize(("count", "bands"), [(1, ("grey",)), (6, tuple("123456"))])
def test_one_deep_scene_with_a_layer_over_it(train, tmp_path, preset, count, bands):
    pixels, objects = render(320, np.random.default_rng(0))
    scene = geotiff(tmp_path / "scene.tif", np.tile(pixels, 2)[..., :count] * np.uint16(9))
    aslant.write(replace(objects, raster=Raster(scene), image=scene.name), tmp_path / "mine.gpkg")
    run = train(tmp_path / "run", preset, data=tmp_path / "mine.gpkg")
    spec = read_spec(run / "best.safetensors")
    assert spec.bands == bands
    assert spec.gsd == pytest.approx((0.5, 0.5), rel=1e-3)
    assert len(aslant.load(run / "best.safetensors").predict(scene, min_score=0))


def test_a_step_with_a_bad_gradient_changes_no_weight():
    network, recipe = build("retinanet-r18")
    learner, batch = Learner(network, recipe, torch.device("cpu")), rendered(2, 96)[0]
    before = [weight.clone() for weight in network.parameters()]
    network.neck.lateral[0].weight.register_hook(lambda gradient: gradient * torch.nan)
    learner.step(batch, 0, 0)
    torch.testing.assert_close(list(network.parameters()), before, atol=0, rtol=0)


def test_the_published_schedule():
    recipe = Recipe(schedule="steps", warmup=500)
    factors = [rate_factor(recipe, 1000 * epoch, epoch / 12) for epoch in (1, 7, 8, 10, 11)]
    assert factors == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    assert rate_factor(recipe, 249, 0.02) == pytest.approx(0.5, abs=0.01)


def test_muon_levels_the_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(3, 40, 16) * torch.logspace(0, 1, 16)))
    assert 0.6 < values.min() <= values.max() < 1.3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rte": 1}, "Did you mean 'learning_rate'"),
        ({"crop": 100}, "crop = 100.*multiple of 32"),
        ({"time": "60"}, "such as 90s"),
        ({"time": "1h", "epochs": 3}, "only one"),
        ({"mci_kernels": [3, 4]}, "odd"),
        ({"scale": float("nan")}, "scale"),
    ],
)
def test_bad_settings_name_the_cause(changes, message):
    with pytest.raises(AslantError, match=message):
        resolve(changes)


def test_durations():
    assert [Recipe(time=t).seconds for t in ("90s", "1h30m", "2.5 min")] == [90, 5400, 150]


def test_a_time_budget_may_be_spelt_another_way_on_resume(tmp_path):
    def state(time):
        return RunState(model="swift-n", settings={"time": time}, data="")

    check_same(state("1h"), state("60m"), {"time"}, tmp_path)
    with pytest.raises(AslantError, match="time = '1h', not '61m'"):
        check_same(state("1h"), state("61m"), {"time"}, tmp_path)


def test_sgd_takes_an_expert_that_starts_late():
    network, recipe = build("skynet-r18", optimizer="sgd", top_k=1)
    learner, mixture = Learner(network, recipe, torch.device("cpu")), network.head.mixture
    idle = []
    for step in range(2):
        wanted = 10 * torch.eye(3)[step]
        with mixture.gate.register_forward_hook(lambda _, __, logits, x=wanted: logits + x):
            idle.append(learner.step(rendered(2, 96)[0], step, 0)["expert_1"])
    assert idle == [0, 1]
    assert next(mixture.experts[1].parameters()) in learner.optimizers[0].state


def test_a_student_takes_its_teachers_terms_and_need_share_no_class(train, tmp_path):
    renamed = {"ship": "a", "barge": "b"}
    train(tmp_path, "swift-n", teacher="aerial", distil=1, class_map=renamed)
    assert read_spec(tmp_path / "best.safetensors").terms == aslant.info("aerial")["terms"]
