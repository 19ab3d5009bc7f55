import sys
from pathlib import Path

import aslant
from aslant.cli.options import RUNNING, Output, Running, listed, print_table

_SOME_FAILED = 1


def predict(
    *images: str,
    model: str | None = None,
    output: Output,
    format: str | None = None,
    min_score: float | None = None,
    classes: str | None = None,
    within: Path | None = None,
    zones: Path | None = None,
    zone_field: str | None = None,
    merge: bool = False,
    preview: Path | None = None,
    cluster: str | None = None,
    running: Running = RUNNING,
) -> int:
    """Find objects in images, write them to a file, and print a count for each class.

    Args:
        images: Image files, folders of them, or URLs.
        model: aerial (the default), sar-ships, a run folder, an .onnx file or a .safetensors file.
        output: A .gpkg, .geojson, .fgb, .shp, .csv or .html file, or a folder with --format.
        format: dota, dota-labels, yolo, coco, labelme or label-studio, for a folder. With
            dota, an output that ends in .zip is an archive for DOTA's server.
        min_score: By default the model's own threshold, or 0.01 for dota.
        classes: Only these, separated by commas.
        within: A polygon layer; only that ground is read.
        zones: A polygon layer; each object gets its zone, and OUTPUT-zones.csv the counts.
        zone_field: The field that names a zone.
        merge: Count an object once where the images overlap.
        preview: Also draw each image's objects into this folder.
        cluster: The address of a Dask scheduler whose workers do the work.
    """
    summary = aslant.predict(
        images,
        model,
        output,
        format=format,
        min_score=min_score,
        classes=listed(classes, str, "--classes"),
        within=within,
        zones=zones,
        zone_field=zone_field,
        merge=merge,
        preview=preview,
        cluster=cluster,
        **running.keywords(),
    )
    print_table(summary.counts.items())
    if summary.failures:
        print(f"Error: {len(summary.failures)} of the images were left out.", file=sys.stderr)
    return _SOME_FAILED if summary.failures else 0
