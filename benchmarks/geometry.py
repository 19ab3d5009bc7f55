"""Overlap and NMS"""

from functools import partial

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

import aslant
from benchmarks.measuring import header, row, seconds

NEEDS = ()


def cars(objects, side, copies, rng):
    boxes = rng.uniform((0, 0, 18, 8, -1.57), (side, side, 30, 12, 1.57), (objects, 5))
    jitter = rng.normal(0, (1, 1, 1, 0.5, 0.05), (objects * copies, 5))
    return rng.permutation(boxes.repeat(copies, 0) + jitter)


def run(setting):
    rng = np.random.default_rng(0)
    header("Call", "Aslant, ms", "Peer", "Peer, ms", "Ratio")
    for objects in (2_000, 20_000, 200_000):
        boxes = cars(objects, 2500 * (objects / 2000) ** 0.5, 5, rng)
        scores = rng.random(len(boxes))
        ours = seconds(partial(aslant.nms, boxes, scores, 0.5), repeats=200_000 // objects + 4)
        cells = ["", "", ""]
        if objects == 2_000:
            turned = [((x, y), (w, h), np.degrees(a)) for x, y, w, h, a in boxes.tolist()]
            theirs = seconds(
                partial(cv2.dnn.NMSBoxesRotated, turned, scores.tolist(), 0, 0.5), 1, 0
            )
            cells = ["`cv2.dnn.NMSBoxesRotated`", f"{1e3 * theirs:.0f}", f"{theirs / ours:.0f}x"]
        row(f"`nms`, {len(boxes):,} boxes", f"{1e3 * ours:.1f}", *cells)
    a, b = cars(2000, 1024, 1, rng), cars(2000, 1024, 1, rng)
    ours = seconds(partial(aslant.iou, a, b), 31)
    in_degrees = (torch.tensor(x * (1, 1, 1, 1, -180 / np.pi)).float() for x in (a, b))
    theirs = seconds(partial(box_iou, *in_degrees, fmt="cxcywhr"), 1, 0)
    peer = "`torchvision.ops.box_iou`", f"{1e3 * theirs:.0f}", f"{theirs / ours:.0f}x"
    row("`iou`, 2,000 x 2,000", f"{1e3 * ours:.1f}", *peer)
