"""The papers' modules against their equations."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from small import enliven
from torch.utils.flop_counter import FlopCounterMode

from aslant.networks.depthwise import depthwise
from aslant.networks.heads.mixture import Mixture
from aslant.networks.heads.roi_align import Atlas
from aslant.networks.mixer import HEA, MCI, Mixer
from aslant.networks.necks.pyramid import Pyramid
from aslant.networks.refiners import EAAM
from aslant.spec import Architecture


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def assert_same_with_gradients(ours, literal, inputs, tolerance=1e-4):
    torch.testing.assert_close(ours, literal, atol=tolerance, rtol=tolerance)
    push = torch.randn_like(ours)
    gradients = (torch.autograd.grad(output, inputs, push) for output in (ours, literal))
    torch.testing.assert_close(*gradients, atol=10 * tolerance, rtol=10 * tolerance)


def plain(layer, x):
    return F.conv2d(x, layer.weight, layer.bias, padding=layer.padding, groups=layer.groups)


@pytest.mark.parametrize("kernel", [(3, 3), (11, 11), (1, 17), (53, 1)])
@pytest.mark.parametrize("size", [(13, 9), (1, 1), (8, 24)])
def test_depthwise_is_torchs_convolution(kernel, size):
    shapes = (2, 6, *size), (6, 1, *kernel), (6,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    literal = F.conv2d(*inputs, padding="same", groups=6)
    assert_same_with_gradients(depthwise(*inputs), literal, inputs)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("channels", [8, 16])
def test_a_wide_strip_on_few_channels_works_in_bf16(channels):
    x = torch.randn(2, channels, 48, 48).bfloat16().to(memory_format=torch.channels_last)
    weight = torch.randn(channels, 1, 1, 17, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        ours = depthwise(x.requires_grad_(), weight)
    ours.sum().backward()
    literal = F.conv2d(x.float(), weight, padding="same", groups=channels)
    torch.testing.assert_close(ours.float(), literal, atol=0.1, rtol=0.02)


@pytest.mark.parametrize("kernels", [(3, 5, 7, 9, 11), (3, 5), (3, 5, 9, 13, 17), (11,) * 5])
@pytest.mark.parametrize("dense", [False, True])
def test_mci_summed_kernel_is_equations_1_to_3(kernels, dense):
    mci, x = MCI(8, kernels, dense), torch.randn(2, 8, 14, 10, requires_grad=True)
    local = plain(mci.local, x)
    literal = mci.fuse(local + sum(plain(branch, local) for branch in mci.branches))
    assert [branch.kernel_size[0] for branch in mci.branches] == list(kernels[1:])
    assert_same_with_gradients(mci(x), literal, [x, *mci.parameters()])


def test_hea_is_equations_4_to_6():
    hea, x = HEA(8, 3, Architecture()), torch.randn(2, 8, 12, 20, requires_grad=True)
    enter, across, down, leave, _ = hea.layers
    assert (across.kernel_size, down.kernel_size) == ((1, 17), (17, 1))
    literal = leave(plain(down, plain(across, enter(F.avg_pool2d(x, 7, 1, 3))))).sigmoid()
    assert_same_with_gradients(hea(x), literal, [x, *hea.parameters()])


def test_mixer_is_equations_8_and_9():
    mixer, x = Mixer(8, 8, 1, 0, Architecture()), torch.randn(2, 8, 12, 12)
    u = mixer.enter(x)
    torch.testing.assert_close(mixer(x), mixer.leave(mixer.hea(u) * mixer.mci(u) + mixer.mci(u)))


@pytest.mark.parametrize(("channels", "kernel"), [(16, 3), (64, 3), (256, 5), (512, 5), (2048, 7)])
def test_eaam_is_equation_1(channels, kernel):
    eaam, x = EAAM(channels, (1, 2, 3)), torch.randn(2, channels, 3, 4)
    pooled, logits = F.pad(x.mean((2, 3)), (9, 9)), 0
    for rate, layer in enumerate(eaam.convolutions, 1):
        assert layer.weight.numel() == kernel
        for tap, weight in enumerate(layer.weight.flatten()):
            start = 9 + rate * (tap - kernel // 2)
            logits = logits + weight * pooled[:, start : start + channels]
    torch.testing.assert_close(eaam(x), x * logits.sigmoid()[..., None, None])


@pytest.mark.parametrize("bottom_up", [False, True])
def test_only_pafpn_carries_fine_detail_up(bottom_up):
    stages = [torch.randn(1, 4, 32 >> i, 32 >> i, requires_grad=True) for i in range(4)]
    levels = Pyramid([4] * 4, 8, bottom_up, 5)(stages)
    assert [level.shape[-1] for level in levels] == [32, 16, 8, 4, 2]
    levels[3].sum().backward()
    assert (stages[0].grad is not None) == bottom_up


def skynet_head(top_k=2):
    settings = Architecture(
        neck_width=8, roi_width=16, experts=("fc", "conv", "double"), top_k=top_k
    )
    return enliven(Mixture(settings, classes=2))


@pytest.mark.parametrize("training", [False, True])
def test_sparse_routing_is_equations_2_to_5(training):
    mixture, x = skynet_head().train(training), torch.randn(21, 8, 7, 7, requires_grad=True)
    gates = mixture.gate(F.layer_norm(x.mean((2, 3)), (8,))).softmax(1)
    gates = gates * (gates > gates.amin(1, keepdim=True))
    gates = gates / gates.sum(1, keepdim=True)
    literal = sum(gates[:, [i]] * expert(x) for i, expert in enumerate(mixture.experts))
    ours, routing = mixture(x)
    assert_same_with_gradients(ours, literal, [x, *mixture.parameters()])
    assert [routing[f"expert_{i}"] for i in range(3)] == list((gates > 0).float().mean(0))


def multiply_adds(module, x):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        module(x)
    return counter.get_total_flops() // 2


@pytest.mark.parametrize("alike", [False, True], ids=["mixed RoIs", "an idle expert"])
def test_an_unchosen_expert_does_no_work(alike):
    mixture = skynet_head()
    x = torch.randn(1 if alike else 30, 8, 7, 7).expand(30, -1, -1, -1)
    counts = [round(30 * mixture(x)[1][f"expert_{i}"].item()) for i in range(3)]
    assert sum(counts) == 60
    assert (0 in counts) == alike
    each = [multiply_adds(expert, x[:1]) for expert in mixture.experts]
    gate = 30 * 8 * 3
    assert multiply_adds(mixture, x) == gate + sum(n * m for n, m in zip(counts, each, strict=True))


def test_the_gate_learns_with_one_expert_a_roi():
    mixture = skynet_head(top_k=1)
    mixture(torch.randn(9, 8, 7, 7))[0].square().sum().backward()
    assert mixture.gate.weight.grad.abs().max() > 1e-3


def test_roi_align_samples_each_roi_on_its_own_level():
    levels = [torch.randn(2, 3, 96 >> i, 128 >> i) for i in range(4)]
    sides = torch.tensor([20.0, 111, 113, 230, 460, 2000]).repeat(2, 1)
    place = torch.rand(2, 6, 3) * torch.tensor([512, 384, 6.0])
    rois = torch.stack([*place.unbind(2)[:2], sides * 2, sides / 2, place[..., 2]], 2)
    ours = Atlas(levels).align(rois).view(2, 6, 3, 7, 7)
    steps = (torch.arange(14) + 0.5) / 14 - 0.5
    for image, (k, level) in itertools.product(range(2), enumerate([0, 0, 1, 2, 3, 3])):
        x, y, w, h, angle = rois[image, k]
        points = torch.complex(w * steps, h * steps[:, None]) * torch.exp(1j * angle) + x + 1j * y
        grid = torch.view_as_real(points) / torch.tensor([256, 192]) - 1
        samples = F.grid_sample(levels[level][[image]], grid[None], align_corners=False)
        torch.testing.assert_close(ours[image, k], F.avg_pool2d(samples, 2)[0], atol=1e-3, rtol=0)
