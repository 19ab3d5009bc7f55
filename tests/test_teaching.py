"""Labels from a teacher, and weights from a parent."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from small import build, enliven, rendered

import aslant
from aslant.networks.imitation import imitation_loss
from aslant.networks.matching import IGNORED
from aslant.networks.network import Network
from aslant.networks.transfer import take_weights
from aslant.training.learner import Learner
from aslant.training.patches import Patch
from aslant.training.teaching import teach


def test_a_teacher_fills_in_only_what_was_not_looked_for(trained, scenes):
    whole = aslant.read_dataset(scenes, "val")
    ships = aslant.read_dataset(scenes, "val", class_map={"barge": ""}).with_classes(whole.classes)
    taught = teach(ships, aslant.load(trained))
    sure = [x.model_labelled[~x.model_labelled.difficult] for x in taught]
    assert {name for found in sure for name in found.names} == {"barge"}
    assert aslant.evaluate(whole, predictions=sure).classes["barge"].ap50 > 80
    assert not any(x.unlabelled for x in taught)
    assert all(x.model_labelled is None for x in teach(whole, aslant.load(trained)))
    with pytest.raises(aslant.AslantError, match="none of the data's classes"):
        teach(ships.relabel({"ship": "a", "barge": "b"}), aslant.load(trained))


def test_a_doubtful_object_is_neither_taught_nor_background(scenes):
    sample = aslant.read_dataset(scenes, "val")[0]
    added = replace(sample.objects[:2], difficult=np.array([True, False]))
    patch = Patch(replace(sample, model_labelled=added), sample.raster.whole, 1, coarse=False)
    assert patch.given == len(sample.objects)
    assert patch.labels[patch.given :].tolist() == [IGNORED, added.labels[1]]


def child_of(parent, **changes):
    child = Network(msgspec.structs.replace(parent.spec, **changes))
    taken, count = take_weights(child, parent)
    assert taken >= count - 2  # the mean and deviation of another count of bands
    return child.eval()


@torch.no_grad()
def test_classes_keep_their_weights_by_name():
    parent, pixels = enliven(build("swift-n")[0]), rendered(1, 96)[0].pixels
    boxes, scores = parent(pixels)
    for classes in (("ship", "barge"), ("ship", "buoy", "crane")):
        new_boxes, new_scores = child_of(parent, classes=classes)(pixels)
        torch.testing.assert_close((new_boxes, new_scores[..., 0]), (boxes, scores[..., 1]))
    assert new_scores[..., 1:].max() < 0.05


@pytest.mark.parametrize("bands", [("grey",), tuple("123456")])
@torch.no_grad()
def test_with_other_bands_a_grey_image_gives_what_it_gave(bands):
    parent, grey = enliven(build("swift-n")[0]), rendered(1, 96)[0].pixels[..., :1]
    found = child_of(parent, bands=bands)(grey.repeat(1, 1, 1, len(bands)))
    torch.testing.assert_close(found[1], parent(grey.repeat(1, 1, 1, 3))[1], atol=1e-4, rtol=0)


def test_imitation_asks_only_for_what_a_linear_map_cannot_give():
    torch.manual_seed(0)
    own, noise = torch.randn(8, 6, 16, 16), torch.randn(8, 4, 16, 16)
    mapped = torch.einsum("bcyx,dc->bdyx", own, torch.randn(4, 6)) * 50 + 7
    half = torch.cat([mapped, noise], 1)
    losses = [imitation_loss([own], [guide]).item() for guide in (mapped, half, noise)]
    assert losses == pytest.approx([0, 0.5, 1], abs=0.02)


@pytest.mark.parametrize("preset", ["swift-n", "skynet-r18"])
def test_a_student_comes_to_carry_its_teachers_features(trained, preset):
    found = []
    for distil in (1e-6, 10):
        learner = Learner(*build(preset, teacher=str(trained), distil=distil), torch.device("cpu"))
        steps = [learner.step(rendered(4, 96, seed)[0], 100, 0) for seed in range(12)]
        found.append(steps[-1]["loss_imitation"] / distil)
    assert found[1] < 0.95 * found[0]


def test_a_teacher_that_cannot_be_imitated_is_refused(trained):
    with pytest.raises(aslant.AslantError, match="needs a teacher"):
        build("swift-n", distil=1)
    network, recipe = build("swift-n", teacher=str(trained / "model.onnx"), distil=1)
    with pytest.raises(aslant.AslantError, match="safetensors"):
        Learner(network, recipe, torch.device("cpu"))
    recipe = msgspec.structs.replace(recipe, teacher=str(trained))
    with pytest.raises(aslant.AslantError, match="must take the bands grey"):
        Learner(child_of(network, bands=("grey",)), recipe, torch.device("cpu"))
