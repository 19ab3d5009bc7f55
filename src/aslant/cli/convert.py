from pathlib import Path

import aslant
from aslant.cli.options import READING, Output, Reading, listed, print_table


def convert(
    data: Path,
    /,
    *,
    output: Output,
    to: str | None = None,
    split: str | None = None,
    seed: int = 0,
    tile: int | None = None,
    overlap: int | None = None,
    reading: Reading = READING,
) -> None:
    """Write labels or predictions in another format, and say what it cannot hold.

    Args:
        data: A data set's folder, its data.yaml, or a file of labels or predictions.
        output: A new folder, or a .gpkg, .geojson, .fgb, .shp, .csv or .html file.
        to: dota, yolo, coco, labelme or label-studio, for a folder.
        split: Share the images out anew, as train:val:test ratios such as 8:1:1.
        seed: For that split.
        tile: Cut the images into tiles of this many pixels a side.
        overlap: Of the tiles, in pixels. By default a fifth.
    """
    ratios = listed(split, float, "--split", ":")
    options = {
        "split": ratios,
        "seed": seed,
        "tile": tile,
        "overlap": overlap,
        **reading.keywords(),
    }
    counts = aslant.convert(data, output, to, **options)
    print_table([("split", "images"), *counts.items()])
