"""Each reader, writer and raster kind, at one size and at ten times it"""

import os
import shutil
from functools import partial

import cv2
import numpy as np
import rasterio

import aslant
from aslant.imagery.raster import Raster
from aslant.synthetic import render
from benchmarks.inputs import PLACE
from benchmarks.measuring import command, header, row, seconds

NEEDS = ()
CLASSES, EACH = ("car", "plane", "ship"), 100  # objects in an image
FOLDERS, FILES = ("dota", "yolo", "coco", "labelme", "label-studio"), ("csv", "gpkg", "geojson")
FILES += ("shp", "fgb")
TILED = {"tiled": True, "compress": "deflate", "zlevel": 1}
RASTERS = {
    "tiled TIFF": ("a.tif", "uint8", TILED),
    "striped TIFF": ("b.tif", "uint8", {"compress": "lzw"}),
    "16-bit TIFF": ("c.tif", "uint16", TILED),
    "float TIFF": ("d.tif", "float32", {"tiled": True}),
    "JPEG": ("e.jpg", "uint8", {}),
    "PNG": ("f.png", "uint8", {"zlevel": 1}),
    "JPEG 2000": ("g.jp2", "uint8", {"quality": 10}),
}


def save(path, pixels, **options):
    height, width, count = pixels.shape
    size = {"height": height, "width": width, "count": count, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **size, **PLACE, **options) as file:
        file.write(pixels.transpose(2, 0, 1))


def objects(count, path, side, seed):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform((30, 30, 15, 6, -1.5), (side - 30, side - 30, 40, 14, 1.5), (count, 5))
    labels, scores = rng.integers(len(CLASSES), size=count), rng.random(count)
    return aslant.Detections.from_boxes(boxes, labels, CLASSES, scores=scores, raster=Raster(path))


def typed(found):
    """One image's labels in the formats that Aslant reads and does not write."""
    rows, keys = list(zip(found.names, found.corners, strict=True)), "x1 y1 x2 y2 x3 y3 x4 y4"
    voc, cvat, ucas = "", "", ""
    for name, quad in rows:
        fields = "".join(
            f"<{k}>{v:.2f}</{k}>" for k, v in zip(keys.split(), quad.flat, strict=True)
        )
        voc += f"<object><name>{name}</name><polygon>{fields}</polygon></object>\n"
        points = ";".join(f"{x:.2f},{y:.2f}" for x, y in quad)
        cvat += f'<polygon label="{name}" points="{points}"/>\n'
        ucas += name + "".join(f"\t{v:e}" for v in (*quad.flat, 0, 9, 9, 9, 9)) + "\n"
    return f"<annotation>{voc}</annotation>", f'<image name="{found.image}">{cvat}</image>', ucas


def label_sets(folder, images):
    """The same objects in every format, over small georeferenced images."""
    for name in ("images", "voc", "cvat", "ucas-aod"):
        (folder / name).mkdir(parents=True)
    save(first := folder / "images" / "0.tif", render()[0][:512, :512], compress="jpeg")
    paths = [first.with_stem(str(i)) for i in range(images)]
    for path in paths[1:]:
        os.link(first, path)
    results = [objects(EACH, path, 512, i) for i, path in enumerate(paths)]
    for name in (*FOLDERS, *FILES):
        out = folder / (name if name in FOLDERS else f"a.{name}")
        aslant.write(results, out, name.replace("dota", "dota-labels"))
    aslant.write(results, folder / "task1", "dota")
    voc, cvat, ucas = zip(*map(typed, results), strict=True)
    for path, xml, text in zip(paths, voc, ucas, strict=True):
        (folder / "voc" / f"{path.stem}.xml").write_text(xml)
        (folder / "ucas-aod" / f"{path.stem}.txt").write_text(text)
    (folder / "cvat" / "a.xml").write_text(f"<annotations>{''.join(cvat)}</annotations>")


def label_jobs(work, times):
    """Each job's title, its call, and its command line. A job writes into `out`."""
    folder, out = work / f"labels-{times}", work / "out"
    if not folder.exists():
        label_sets(folder, 100 * times)
    dota, results = folder / "dota", folder / "task1"
    for name in (*FOLDERS, "voc", "cvat", "ucas-aod", *FILES):
        path = folder / (f"a.{name}" if name in FILES else name)
        source = {} if name in FOLDERS else {"images": str(folder / "images")}
        flags = [f"--{key}={value}" for key, value in source.items()]
        line = ["evaluate", path, "--predictions", results, *flags]
        yield f"read `{name}`", partial(aslant.read_dataset, path, **source), line
    for name in FOLDERS:
        line = ["convert", dota, "-o", out / name, "--to", name]
        yield f"`convert` to `{name}`", partial(aslant.convert, dota, out / name, name), line
    sheet, page = out / "sheet.jpg", out / "report.html"
    yield "`check`", partial(aslant.check, dota, sheet=sheet), ["check", dota, "--sheet", sheet]
    score = partial(aslant.evaluate, dota, predictions=results)
    line = ["evaluate", dota, "--predictions", results]
    yield "`evaluate`", score, line
    yield "`evaluate --report`", partial(score, report=page), [*line, "--report", page]


def scene(work, times, name, dtype="uint8", options=TILED):
    if not (path := work / f"{times}-{name}").exists():
        side, pixels = round(2048 * times**0.5), cv2.resize(render()[0], None, fx=1.1, fy=1.1)
        pixels = np.tile(pixels, (9, 5, 1))[:side, :side]
        if dtype != "uint8":
            noise = np.random.default_rng(0).integers(16, size=pixels.shape, dtype=np.uint16)
            pixels = (pixels * np.uint16(16) + noise).astype(dtype)
        save(path, pixels, **options)
    return path


def raster_jobs(work, times):
    for title, kind in RASTERS.items():
        path, out = scene(work, times, *kind), work / "out" / "a.csv"
        call = partial(aslant.predict, path, output=out)
        yield f"`predict`, {title}", call, ["predict", path, "-o", out]


def output_jobs(work, times):
    image, table = scene(work, times, "a.tif"), work / f"objects-{times}.csv"
    aslant.write(found := objects(20_000 * times, image, Raster(image).width, 0), table)
    for name in (*FILES, "html"):
        out = work / "out" / f"a.{name}"
        line = ["convert", table, "--images", image, "-o", out]
        yield f"write `{name}`", partial(aslant.write, found, out), line


def run(setting):
    def cleared(call):
        shutil.rmtree(setting.work / "out", ignore_errors=True)
        return call()

    header("Job", "Python, s", "x10", "Command, s", "x10", "Peak MB", "x10")
    for jobs in (label_jobs, raster_jobs, output_jobs):
        for pair in zip(jobs(setting.work, 1), jobs(setting.work, 10), strict=True):
            titles, calls, lines = zip(*pair, strict=True)
            inside = [seconds(partial(cleared, x), 1, warm=x is calls[0]) for x in calls]
            whole = [cleared(partial(command, *line)) for line in lines]
            times = (f"{x:.2f}" for x in (*inside, *(x.seconds for x in whole)))
            row(titles[0], *times, *(f"{x.megabytes:.0f}" for x in whole))
