"""Counting an object once where scenes overlap."""

import itertools
from collections.abc import Iterable

import numpy as np

from aslant.errors import AslantError
from aslant.geometry.boxes import Floats
from aslant.geometry.overlap import overlaps
from aslant.imagery.georeference import WGS84, unwrapped
from aslant.labels.detections import Detections

_SAME = 0.5  # of one box, covered by another scene's
_EDGE = 4  # pixels


def _common_frame(scenes: list[Detections]) -> list[Floats]:
    """Each scene's corners in one CRS: their own if they share it. Overlap needs no true scale."""
    references = [found.source.georeference for found in scenes]
    for found, reference in zip(scenes, references, strict=True):
        if reference.crs is None:
            raise AslantError(f"{found.image} has no CRS, so it cannot be merged with others.")
    crs = None if len({reference.crs for reference in references}) == 1 else WGS84
    centre = references[0].to_map(scenes[0].source.middle, crs)
    return [
        unwrapped(r.to_map(found.corners, crs), centre, crs or r.crs)
        for r, found in zip(references, scenes, strict=True)
    ]


def merge_scenes(parts: Iterable[Detections]) -> list[Detections]:
    """Drop what another scene shows better: whole before cut by the edge, then by score."""
    scenes = [
        Detections.concatenate(list(group))
        for _, group in itertools.groupby(parts, lambda part: part.raster)
    ]
    if not scenes:
        return []
    corners = np.concatenate(_common_frame(scenes))
    scene = np.repeat(np.arange(len(scenes)), list(map(len, scenes)))
    labels = np.concatenate([found.labels for found in scenes])
    merit = np.concatenate([found.scores + _whole(found) for found in scenes])
    rank = np.argsort(np.argsort(-merit, kind="stable"))

    pairs = overlaps(corners, corners, labels, labels)
    same = (pairs.cover > _SAME) & (scene[pairs.first] != scene[pairs.second])
    twins = np.column_stack([pairs.first[same], pairs.second[same]])
    twins = np.take_along_axis(twins, rank[twins].argsort(1), axis=1)  # the better one first
    kept = np.ones(len(labels), bool)
    for better, worse in twins[rank[twins[:, 0]].argsort(kind="stable")].tolist():
        kept[worse] &= not kept[better]
    masks = np.split(kept, np.cumsum(list(map(len, scenes)))[:-1])
    return [found[mask] for found, mask in zip(scenes, masks, strict=True)]


def _whole(found: Detections) -> Floats:
    far = np.array([found.source.width, found.source.height]) - _EDGE
    return np.asarray(((found.corners > _EDGE) & (found.corners < far)).all((1, 2)), float)
