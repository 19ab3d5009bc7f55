from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import aslant
from aslant.cli.options import Device, Output, Precision, Scale, print_table


def predict(
    *images: Path,
    model: str,
    output: Output,
    format: str | None = None,
    min_score: float | None = None,
    classes: str | None = None,
    scale: Scale = None,
    preview: Path | None = None,
    device: Device = "cpu",
    precision: Precision = "auto",
) -> None:
    """Find objects in images, write them to a file, and print a count for each class.

    Args:
        images: Image files, or folders of them.
        model: A run folder, an .onnx file or a .safetensors file.
        output: A .csv file, or a folder with --format dota.
        format: csv or dota. By default the output's suffix decides.
        min_score: By default the model's own threshold, or 0.01 for dota.
        classes: Only these, separated by commas.
        preview: Also draw each image's objects into this folder.
    """
    from aslant.evaluation.precision import LOWEST_SCORE
    from aslant.imagery.raster import Raster, find_images
    from aslant.labels.formats import output_format
    from aslant.progress import track
    from aslant.reports.preview import save_preview

    paths = find_images(images)
    format = output_format(output, format)
    if output.exists() and any(map(output.samefile, paths)):
        raise aslant.AslantError(f"The output {output} is one of the images. Give another name.")
    detector = aslant.load(model, device=device, precision=precision)
    shown = detector.spec.min_score if min_score is None else min_score
    lowest = LOWEST_SCORE if min_score is None and format == "dota" else shown
    wanted = [name.strip() for name in classes.split(",")] if classes else detector.classes
    counts = Counter(dict.fromkeys(wanted, 0))

    def results() -> Iterator[aslant.Detections]:
        for path in track(paths, "Predicting"):
            raster = Raster(path)
            found = detector.predict(raster, min_score=lowest, classes=wanted, scale=scale)
            sure = found[found.scores >= shown]
            counts.update(sure.names)
            if preview:
                save_preview(raster, sure, preview / f"{path.name}.preview.jpg")
            yield found

    aslant.write(results(), output, format)
    print_table([name, str(count)] for name, count in counts.items())
