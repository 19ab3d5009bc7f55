"""From many images to one output: resumable, on this machine or on a cluster."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aslant import __version__
from aslant.api.data import write
from aslant.drawing import save_picture
from aslant.errors import AslantError
from aslant.evaluation.precision import LOWEST_SCORE
from aslant.files import PathLike, clear_drafts, replacing
from aslant.imagery.opening import is_url
from aslant.imagery.raster import Raster
from aslant.imagery.sources import PREVIEW_SUFFIX, distinct_names, find_images
from aslant.inference.cluster import cluster_workers
from aslant.inference.journal import Journal
from aslant.inference.loading import load
from aslant.inference.overlapping import merge_scenes
from aslant.inference.scenes import Options, Scene
from aslant.labels import gis
from aslant.labels.copies import whole_images
from aslant.labels.detections import Detections
from aslant.labels.writing import output_format
from aslant.labels.zones import Zones
from aslant.model_files import locate
from aslant.progress import PixelBar

_log = logging.getLogger(__name__)


@dataclass
class Summary:
    """What a run of `predict` found, at the model's own threshold unless another was given."""

    counts: Counter[str]  # by class
    zones: Counter[tuple[str, str]] = field(default_factory=Counter)  # by zone and class
    failures: list[str] = field(default_factory=list)  # a message for each image left out


def _check_early(
    scenes: Sequence[Scene], output: Path, format: str, zones: Zones | None, merge: bool
) -> None:
    """Refuse now what would otherwise fail only after the work."""
    if format == "html":
        from aslant.reports.review import check_scene_count

        check_scene_count(len(scenes))
    if format in gis.FORMATS:
        gis.check_replaceable(output, format)
    elif not zones and not merge:
        return
    placed: dict[bool, str] = {}
    for scene in scenes:
        with suppress(AslantError):  # that image is named when its turn comes
            placed[scene.raster.georeference.crs is not None] = scene.raster.name
    needed = merge or format == "geojson" or (zones and zones.layer.crs)
    if False in placed and (needed or (True in placed and format in gis.FORMATS)):
        raise AslantError(
            f"{placed[False]} has no georeference, which GeoJSON, --merge, zones with a CRS and "
            "a layer shared with other images all need. Georeference it, or write CSV."
        )
    if zones and not zones.layer.crs and True in placed:
        raise AslantError(f"{zones.layer.path} has no CRS, so its zones have no place. Set it.")


def _previewed(parts: Iterable[Detections], least: float, folder: Path) -> Iterator[Detections]:
    for found in whole_images(parts):
        name = found.image.replace("/", "_") + PREVIEW_SUFFIX
        save_picture(found[found.scores >= least].picture(), folder / name)
        yield found


def predict(
    images: PathLike | Sequence[PathLike],
    model: PathLike | None = None,
    output: PathLike = "found.gpkg",
    *,
    format: str | None = None,
    zones: PathLike | None = None,
    zone_field: str | None = None,
    merge: bool = False,
    preview: PathLike | None = None,
    cluster: str | None = None,
    device: str = "cpu",
    precision: str = "auto",
    **keywords: Any,
) -> Summary:
    """Find objects in files, folders and URLs, and write them to one output.

    Called again after it was killed, it goes on where it stopped. An image that cannot be read is
    left out and noted in the result, unless none can be read. See docs/predicting.md; the other
    keywords are those of `Detector.predict`.
    """
    sources = find_images(images if isinstance(images, list | tuple) else [images])  # type: ignore[list-item]
    if cluster:  # its workers have their own working folders
        sources = [x if is_url(x) else Path(x).absolute() for x in sources]
    output, options = Path(output), Options.of(keywords)
    format = output_format(output, format)
    inputs = [Path(x) for x in (*sources, zones, options.within) if x and not is_url(x)]
    if output.exists() and any(x.exists() and output.samefile(x) for x in inputs):
        raise AslantError(f"The output {output} is one of the inputs. Give another name.")
    options.area  # noqa: B018 - a bad file is an error of the run, not of each image
    zoning = Zones(zones, zone_field) if zones else None
    detector, file = (
        load(model, device=device, precision=precision),
        locate(model, exported=device == "cpu"),
    )
    least = detector.spec.min_score if options.min_score is None else options.min_score
    if format == "dota" and options.min_score is None:
        options = replace(options, min_score=LOWEST_SCORE)
    scenes = [
        Scene(x, detector.spec, options, placed=format != "dota")
        for x in map(Raster, sources, distinct_names(sources), strict=True)
    ]
    _check_early(scenes, output, format, zoning, merge)
    classes = [name for name in detector.classes if name in scenes[0].classes]
    summary = Summary(Counter(dict.fromkeys(classes, 0)))

    def on_error(error: AslantError) -> None:
        if len(summary.failures) == len(scenes) - 1:
            raise error
        _log.warning("%s", error)
        summary.failures.append(str(error))

    def counted(parts: Iterable[Detections]) -> Iterator[Detections]:
        for found in merge_scenes(parts) if merge else parts:
            found = zoning.assign(found, least) if zoning else found
            summary.counts.update(found[found.scores >= least].names)
            yield found
        if zoning and draft:
            zoning.write_counts(classes, draft)
            summary.zones = zoning.counts

    identity = repr((__version__, hashlib.sha256(file.read_bytes()).hexdigest(), device, precision))
    target = output.resolve()
    counts_file = target.with_name(f"{target.stem}-zones.csv")
    with (
        Journal(target.with_name(f".{target.name}.progress"), identity) as journal,
        PixelBar("Predicting", len(scenes)) as bar,
        replacing(counts_file) if zoning else nullcontext() as draft,
    ):
        clear_drafts(output)
        workers = cluster_workers(cluster, file, precision) if cluster else None
        parts = counted(
            detector.stream(scenes, journal=journal, workers=workers, bar=bar, on_error=on_error)
        )
        write(_previewed(parts, least, Path(preview)) if preview else parts, output, format)
    return summary
