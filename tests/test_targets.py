"""Coders, anchors, matching and sampling."""

import math

import numpy as np
import pytest
import torch

import aslant
from aslant.networks import matching
from aslant.networks.coders import AngleCoder, MidpointCoder, ShapeCoder, long_side_first
from aslant.networks.heads.anchors import anchor_grid
from aslant.networks.matching import BACKGROUND, IGNORED, Rule, Targets
from aslant.networks.soft_iou import paired_iou


def boxes(count, seed):
    values = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed))
    return values * torch.tensor([100, 100, 80, 80, 14]) + torch.tensor([0, 0, 4, 4, -7])


@pytest.mark.parametrize(
    "coder", [AngleCoder((0.1, 0.1, 0.2, 0.2, 0.1)), MidpointCoder(), ShapeCoder()]
)
def test_decoding_undoes_encoding(coder):
    references, wanted = boxes(300, 0), boxes(300, 1)
    wanted[:8, 4] = torch.arange(-4, 4) * math.pi / 4
    if isinstance(coder, MidpointCoder):
        references[:, 4] = 0
    found = long_side_first(coder.decode(references, coder.encode(references, wanted)))
    assert np.diag(aslant.iou(found, wanted)).min() > 0.999
    assert (found[:, 2] >= found[:, 3]).all()


def test_the_angle_coder_swaps_sides_to_turn_least():
    turns = AngleCoder().encode(boxes(300, 0), boxes(300, 1))[:, 4]
    assert turns.abs().max() <= math.pi / 4 + 1e-5


def test_midpoint_offsets_are_equation_14():
    # Corners (47, 45), (55, 53), (53, 55), (45, 47) in a 10x10 rectangle about (50, 50)
    box = torch.tensor([50, 50, 8 * 2**0.5, 2 * 2**0.5, math.pi / 4])
    deltas = MidpointCoder((1,) * 6).encode(torch.tensor([40.0, 45, 20, 5, 0]), box)
    assert deltas.tolist() == pytest.approx([0.5, 1, math.log(0.5), math.log(2), -0.3, 0.3], 1e-5)


def test_a_parallelogram_is_stretched_to_its_longer_diagonal():
    # A = (0, -5) and B = (10, 0): the diagonals are 10 and 20, at right angles.
    box = MidpointCoder().decode(torch.tensor([0.0, 0, 20, 10, 0]), torch.zeros(6))
    assert box.tolist() == pytest.approx([0, 0, 200**0.5, 200**0.5, math.pi / 4], 1e-5)


def test_anchors_lie_on_cell_centres_row_by_row():
    anchors = anchor_grid(torch.zeros(1, 1, 2, 3), 4, [8]).view(2, 3, 3, 5)
    assert anchors[1, 2, 1].tolist() == [10, 6, 32, 32, 0]
    assert (anchors[0, 0, :, 3] / anchors[0, 0, :, 2]).tolist() == pytest.approx([0.5, 1, 2])


@pytest.mark.parametrize("pairs_at_once", [1, 2**22])
def test_matching_follows_the_thresholds(pairs_at_once, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", pairs_at_once)

    def squares(*xs):
        return torch.tensor([[[x, 0, 10, 10, 0] for x in xs]], dtype=torch.float32)

    objects = Targets(squares(0, 100, 200, 300), torch.tensor([[3, 4, IGNORED, 5]]), None, None)
    # IoU: 1, 0.82, 0.54, 0.11; the second object's best at 0.43; an ignored one's; 0.11 at best
    candidates = squares(0, 1, 3, 8, 104, 200, 308)
    boxes, labels = matching.match(candidates, objects, Rule(matching.upright_iou, 0.7, 0.3, 0.3))
    assert labels.tolist() == [[3, 3, IGNORED, BACKGROUND, 4, IGNORED, BACKGROUND]]
    assert boxes[0, 4, 0] == 100


def test_sampling_caps_the_positives_and_fills_with_background():
    labels = torch.tensor([[1] * 10 + [BACKGROUND] * 10, [0, BACKGROUND] + [IGNORED] * 18])
    index, drawn = matching.sample(labels, 8, positive_share=0.25)
    assert drawn.tolist() == [[1] * 2 + [BACKGROUND] * 6, [0, BACKGROUND] + [IGNORED] * 6]
    assert len(set(index[0].tolist())) == 8


def test_the_gpu_overlap_routine_agrees_and_gives_padding_nothing():
    a, b = boxes(40, 2), boxes(50, 3)
    a[0] = 0  # padding
    overlap = matching.paired_iou(a.unsqueeze(1), b)
    np.testing.assert_allclose(overlap, aslant.iou(a, b), atol=2e-5)
    assert not overlap[0].any()


def test_the_shape_coder_has_no_jump_and_holds_a_squares_angle():
    angles = torch.linspace(-4, 4, 801)
    cell = torch.tensor([0.0, 0, 8, 8, 0])
    for height in (5, 20):
        turning = torch.stack(
            [*torch.tensor([[1.0], [2], [20], [height]]).expand(4, 801), angles], 1
        )
        deltas = ShapeCoder().encode(cell, turning)
        assert deltas.diff(dim=0).abs().max() < 0.05
        assert paired_iou(ShapeCoder().decode(cell, deltas), turning).min() > 0.999


def test_the_differentiable_overlap_is_the_kernels():
    a, b = boxes(120, 4), boxes(90, 5)
    a[:30, 4], b[:30, 4] = 0, math.pi / 2  # parallel edges
    b[40:50] = a[40:50]
    overlap = paired_iou(a.requires_grad_()[:, None], b)
    np.testing.assert_allclose(overlap.detach(), aslant.iou(a.detach(), b), atol=2e-4)
    assert torch.autograd.grad(overlap.sum(), a)[0].isfinite().all()
    pair = [x[60:].detach().double().requires_grad_() for x in (a[:90], b)]
    assert torch.autograd.gradcheck(paired_iou, pair)
