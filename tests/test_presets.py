"""Whole networks."""

import functools
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from small import build, crop, enliven, rendered, share_matched

import aslant
from aslant.evaluation.precision import score
from aslant.inference.openvino_runtime import onnx_detector
from aslant.inference.torch_runtime import torch_detector
from aslant.labels.dataset import Sample
from aslant.networks.backbones.mihe import MiheBackbone
from aslant.networks.backbones.swift import fold_sides
from aslant.networks.devices import autocast
from aslant.networks.network import Network
from aslant.networks.weights import load_network, save_network
from aslant.presets import PRESETS
from aslant.spec import Architecture, ModelSpec
from aslant.training.export import export_onnx
from aslant.training.learner import Learner
from aslant.training.recipe import resolve
from aslant.training.sampling import collate

CPU = torch.device("cpu")
GREY = np.full((96, 96, 3), 90, np.uint8)
NOTHING = crop(GREY)
TINY = crop(GREY, np.array([[40, 40, 6, 1, 0.4], [9, 9, 5, 0, 0]]), np.array([0, 1]))
AWKWARD = ([TINY, TINY], [TINY, NOTHING], [NOTHING, NOTHING])


def assert_learns_something_finite(network, batch, precision="fp32"):
    network.train().zero_grad()
    with autocast(batch.pixels.device, precision):
        values = network.loss(*batch)
    total = sum(value for name, value in values.items() if name.startswith("loss_"))
    total.backward()
    gradients = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
    assert total.isfinite()
    assert gradients.isfinite().all()
    assert gradients.any()


@pytest.fixture(scope="module")
def export_once(tmp_path_factory):
    """Shrunk, presets that differ only in size are one network, which is exported once."""

    @functools.cache
    def export(weights):
        folder = tmp_path_factory.mktemp("exported")
        (folder / "m.safetensors").write_bytes(weights)
        return aslant.export(folder / "m.safetensors", folder / "m.onnx")

    return export


ON_AVX2 = """
import sys, aslant, numpy as np
pixels = np.frombuffer(sys.stdin.buffer.read(), np.uint8).reshape(1, 128, 192, 3)
np.savez(sys.argv[1], *aslant.load(sys.argv[1]).runtime(pixels))
"""


@functools.cache
def on_avx2(path, pixels):
    """The candidates on a processor that has no AVX-512, where OpenVINO has other kernels."""
    capped = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", ON_AVX2, path], input=pixels, env=capped, check=True)
    return list(np.load(f"{path}.npz").values())


@pytest.mark.xdist_group("presets")
@pytest.mark.parametrize("preset", PRESETS)
def test_preset_trains_saves_and_exports(preset, tmp_path, export_once):
    network, _ = build(preset)
    assert_learns_something_finite(network, rendered(2, 96)[0])
    assert_learns_something_finite(network, collate([NOTHING] * 2))

    pixels = rendered(3, 192)[0].pixels[:, :128]
    save_network(enliven(network), tmp_path / "m.safetensors")
    with torch.no_grad():
        alone = [x[0] for x in network(pixels[:1])]
        together = [x[0] for x in network(pixels)]
        loaded = [x[0] for x in load_network(tmp_path / "m.safetensors")(pixels[:1])]
    torch.testing.assert_close(loaded, alone, atol=0, rtol=0)
    assert share_matched(alone, together, 0.02, 1e-4) > 0.95

    path = export_once((tmp_path / "m.safetensors").read_bytes())
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    assert b"aslant/networks" not in path.read_bytes()
    detector = aslant.load(path, precision="fp32")
    assert detector.spec == network.spec
    image = pixels[:1].contiguous().numpy()
    for outputs in (
        detector.runtime(image),
        on_avx2(path, image.tobytes()),
        onnxruntime.InferenceSession(path).run(["boxes", "scores"], {"pixels": image}),
    ):
        assert share_matched(alone, [x[0] for x in outputs], 0.05, 1e-3) > 0.95


def test_side_branches_learn_and_fold_into_the_plain_network():
    network, plain = (build("swift-n", side_branches=x)[0] for x in (True, False))
    assert_learns_something_finite(network, batch := rendered(2, 96)[0])
    assert all(weight.grad.any() for weight in network.backbone.parameters())
    with torch.no_grad():
        before = enliven(network)(batch.pixels)
        fold_sides(network)
        torch.testing.assert_close(network(batch.pixels), before, atol=1e-2, rtol=1e-3)
    folded, unbranched = (
        [x.weight.shape for x in each.modules() if isinstance(x, torch.nn.Conv2d)]
        for each in (network, plain)
    )
    assert folded == unbranched


def assert_the_far_corner_agrees(network, images):
    """At the default precision, where bf16 would round coordinates to steps of four pixels."""
    pixels = np.full((1, 1024, 1024, 3), images.mean((0, 1, 2)), np.uint8)
    pixels[0, -128:, -384:] = np.hstack(images)
    (boxes,), (scores,) = torch_detector(network, CPU, "fp32").runtime(pixels)
    far = boxes[(scores.max(1) > 0.3) & (boxes[:, :2].min(1) > 640)]
    (others,), _ = onnx_detector(export_onnx(network), "auto").runtime(pixels)
    errors = np.abs(far[:, None, :4] - others[:, :4]).max(2).min(1)
    assert len(far) >= 4
    assert (errors < 0.5).mean() > 0.75  # rounding may settle a tie between proposals otherwise
    assert np.median(errors) < 0.25


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("oriented-rcnn-r18", {}),
        ("skynet-r18", {}),
        ("retinanet-r18", {}),
        ("retinanet-r18", {"midpoint": True}),
        ("retinanet-r18", {"midpoint": True, "tower_norm": True, "overlap_loss": True}),
        ("swift-n", {}),
    ],
    ids=["rcnn", "mixture", "retina-angle", "retina-midpoint", "retina-overlap", "swift"],
)
def test_head_overfits_and_learns_the_angle_of_near_squares(preset, changes):
    sizes = {"neck_width": 32, "roi_width": 64, "learning_rate": 3e-3, "backbone_rate": 1.0}
    network, recipe = build(preset, **changes, **sizes, warmup=10, precision="fp32")
    learner = Learner(network, recipe, CPU)
    batch, truth = rendered(3, 128, seed=138)
    for step in range(250):
        learner.step(batch, step, step / 250)
    detector = torch_detector(learner.average, CPU, "fp32")
    found = [detector.predict(image, min_score=0.05) for image in batch.pixels.numpy()]
    if preset in ("skynet-r18", "swift-n"):
        assert_the_far_corner_agrees(learner.average, batch.pixels.numpy())
    assert score(map(Sample, truth), found).map50 > 95
    turns = [
        detections.boxes[aslant.iou([box], detections.boxes).argmax(), 4] - box[4]
        for objects, detections in zip(truth, found, strict=True)
        for box in objects.boxes[objects.boxes[:, 2] < 1.25 * objects.boxes[:, 3]]
    ]
    assert len(turns) >= 2
    assert np.abs((np.degrees(turns) + 45) % 90 - 45).max() < 8


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "preset", ["swift-n", "mihe-t", "skynet-r18", "retinanet-r18", "mihe-retinanet-r50"]
)
def test_awkward_objects_give_finite_gradients(preset, precision):
    network, _ = build(preset)
    for crops in AWKWARD:
        assert_learns_something_finite(network, collate(crops), precision)


@pytest.mark.parametrize("midpoint", [False, True])
def test_the_overlap_loss_is_finite_on_awkward_objects(midpoint):
    network, _ = build("retinanet-r18", midpoint=midpoint, tower_norm=True, overlap_loss=True)
    for crops in AWKWARD:
        assert_learns_something_finite(network, collate(crops))
    assert network.loss(*collate([TINY] * 2))["loss_overlap"] > 0
    assert network.loss(*collate([NOTHING] * 2))["loss_overlap"] == 0


@pytest.mark.parametrize("preset", ["oriented-rcnn-r18", "retinanet-r18", "swift-n"])
def test_three_thousand_objects_make_no_tensor_of_every_pair(preset):
    rng = np.random.default_rng(0)
    boxes = rng.random((3000, 5)) * (512, 512, 10, 4, 3) + (0, 0, 6, 3, 0)
    batch = collate([crop(np.zeros((512, 512, 3), np.uint8), boxes, np.zeros(3000, int))])

    class Largest(torch.overrides.TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                self.size = max(self.size, result.nbytes)
            return result

    with Largest() as largest:
        values = build(preset)[0].loss(*batch)
    assert values["loss_class"].isfinite()
    assert largest.size < 50e6  # every anchor against every object would be over 500 MB


@pytest.mark.parametrize("preset", ["swift-n", "oriented-rcnn-r18", "retinanet-r18"])
def test_what_is_not_labelled_is_not_taught_as_background(preset):
    def loss(**coverage):
        network = build(preset)[0]
        return network.loss(*collate([crop(GREY, **coverage)] * 2))["loss_class"].item()

    assert loss() > loss(labelled=(True, False)) > 0
    assert loss(labelled=(False, False)) == loss(min_size=1e4) == 0


def millions(module):
    return sum(p.numel() for p in module.parameters()) / 1e6


@pytest.mark.parametrize(
    ("preset", "key", "published", "tolerance"),
    [
        ("mihe-t", "backbone_parameters", 4.13e6, 0.02),
        ("mihe-s", "backbone_parameters", 13.69e6, 0.02),
    ],
)
def test_published_sizes(preset, key, published, tolerance):
    assert aslant.info(preset)[key] == pytest.approx(published, rel=tolerance)


def test_oriented_rcnn_has_the_published_size():
    # The published count leaves out the frozen stem and first stage, as ours does here.
    architecture, recipe = resolve(PRESETS["oriented-rcnn-r50"])
    network = Network(ModelSpec(name="", architecture=architecture, classes=("x",) * 15))
    Learner(network, recipe, CPU)
    assert round(sum(p.numel() for p in network.parameters() if p.requires_grad) / 1e6, 1) == 41.1


@pytest.mark.parametrize(
    ("changes", "published"),
    [
        ({"mci_kernels": (3,) * 5}, 12.62),
        ({"mci_kernels": (3, 5, 9, 13, 17)}, 14.99),
        ({"mci_kernels": (15,) * 5}, 17.44),
        ({"mci_kernels": (3, 5)}, 12.56),
        ({"hea_kernels": (3, 3, 3), "hea_growth": 0}, 13.50),
        ({"hea_stages": ()}, 12.03),
        ({"hea_stages": (3,)}, 12.97),
    ],
)
def test_ablation_settings_give_the_sizes_in_tables_1_to_4(changes, published):
    with torch.device("meta"):
        assert millions(MiheBackbone(Architecture(**changes))) == pytest.approx(published, abs=0.2)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("mihe-t", {"stage_ffn": "convs"}),
        ("mihe-t", {"mci_dense": True}),
        ("mihe-t", {"stage_kernel": 3}),
        ("mihe-t", {"hea_global": True}),
        ("mihe-t", {"midpoint": False}),
        ("mihe-retinanet-r50", {"mci": False}),
        ("mihe-retinanet-r50", {"hea": False}),
        ("mihe-retinanet-r50", {"neck": "pafpn"}),
        ("retinanet-r18", {"tower_norm": True}),
        ("skynet-r18", {"refiner": "none"}),
        ("skynet-r18", {"neck": "fpn"}),
        ("skynet-r18", {"experts": "fc"}),
        ("skynet-r18", {"top_k": 1}),
        ("skynet-r18", {"eaam_dilations": (1, 4)}),
    ],
    ids=str,
)
def test_each_switch_changes_the_network_and_still_trains(preset, changes):
    batch = rendered(2, 96)[0]
    networks = build(preset)[0], build(preset, **changes)[0]
    scores = []
    for network in networks:
        torch.manual_seed(0)
        scores.append(enliven(network)(batch.pixels)[1])
    assert not torch.equal(*scores)
    assert_learns_something_finite(networks[1], batch)


def test_mihe_retinanet_with_all_three_switched_off_is_retinanet():
    bare = build("mihe-retinanet-r50", mci=False, hea=False, midpoint=False)[0]
    torch.testing.assert_close(bare.state_dict(), build("retinanet-r50")[0].state_dict())


@pytest.mark.parametrize(
    "backbone", ["test_convnext", "test_efficientnet", "test_vit", "test_mambaout", "vgg11"]
)
def test_other_timm_backbones(backbone):
    architecture = Architecture(backbone=backbone, neck_width=8, roi_width=8, proposals=16)
    network = Network(ModelSpec(name="", architecture=architecture, classes=("a", "b"), tile=96))
    batch = rendered(2, 96)[0]
    assert [x.shape[1:] for x in network.features(batch.pixels)[1][:4]] == [
        (8, side, side) for side in (24, 12, 6, 3)
    ]
    assert_learns_something_finite(network, batch)


def test_wide_strips_on_few_channels_compile(tmp_path):
    """As in mihe-t's first stage. Where the processor has bf16, OpenVINO could take for ever."""
    save_network(
        build("retinanet-r18", refiner="mihe", hea_kernels=(7, 17, 17))[0],
        tmp_path / "m.safetensors",
    )
    path = aslant.export(tmp_path / "m.safetensors", tmp_path / "m.onnx")
    code = "import aslant, numpy, sys; pixels = numpy.zeros((1, 256, 256, 3), 'u1'); "
    code += "print(aslant.load(sys.argv[1]).runtime(pixels)[0].shape)"
    printed = subprocess.check_output([sys.executable, "-c", code, path], text=True, timeout=90)
    assert printed == "(1, 12276, 5)\n"
