"""Large inputs made of real imagery, and untrained models to time."""

import cv2
import numpy as np
import rasterio

import aslant
from aslant.networks.network import Network
from aslant.networks.weights import save_network
from aslant.presets import PRESETS
from aslant.spec import ModelSpec
from aslant.synthetic import render
from aslant.training.recipe import resolve

SIDE = 10_240
PLACE = {"crs": "EPSG:32631", "transform": rasterio.Affine(1, 0, 450_000, 0, -1, 5_100_000)}


def tile():
    """A batch of one rendered 1024x1024 tile."""
    return cv2.resize(render()[0], (1024, 1024))[None]


def untrained(preset, classes=15):
    architecture, recipe = resolve(PRESETS[preset])
    names = tuple(map(str, range(classes)))
    return Network(
        ModelSpec(name=preset, architecture=architecture, classes=names, tile=recipe.tile)
    )


def exported(setting, preset, network, **options):
    path = setting.work / f"{preset}.onnx"
    save_network(network, path.with_suffix(".safetensors"))
    return aslant.export(path.with_suffix(".safetensors"), path, **options)


def mosaic(setting, tiled=True, repeats=1):
    """A deflate GeoTIFF of 105 megapixels times `repeats` across, of harbours shrunk to 512."""
    path = setting.work / f"mosaic-{'tiled' if tiled else 'striped'}-{repeats}.tif"
    if path.exists():
        return path
    photos = sorted((setting.data / "hrsc" / "images" / "val").iterdir())
    cells = [
        cv2.resize(cv2.imread(p, cv2.IMREAD_COLOR_RGB), (512, 512), interpolation=cv2.INTER_AREA)
        for p in photos
    ]
    size = {"width": SIDE * repeats, "height": SIDE, "count": 3, "dtype": "uint8"}
    packing = {"compress": "deflate", "zlevel": 1, "num_threads": "all_cpus", "bigtiff": "if_safer"}
    across = SIDE // 512
    with rasterio.open(path, "w", tiled=tiled, **size, **packing, **PLACE) as file:
        for y in range(across):
            band = np.hstack(
                [cells[(y * across + x) % len(cells)] for x in range(across)] * repeats
            )
            file.write(
                band.transpose(2, 0, 1), window=((y * 512, y * 512 + 512), (0, size["width"]))
            )
    return path


def repeated(setting, across, down):
    """A VRT of the tiled mosaic, many times over."""
    whole = f'xSize="{SIDE}" ySize="{SIDE}"'
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f"<SimpleSource><SourceFilename>{mosaic(setting)}</SourceFilename>"
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {whole}/>'
            f'<DstRect xOff="{x * SIDE}" yOff="{y * SIDE}" {whole}/></SimpleSource>'
            for y in range(down)
            for x in range(across)
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    numbers = ",".join(map(str, PLACE["transform"].to_gdal()))
    place = f"<SRS>{PLACE['crs']}</SRS><GeoTransform>{numbers}</GeoTransform>"
    size = f'rasterXSize="{across * SIDE}" rasterYSize="{down * SIDE}"'
    path = setting.work / f"repeated-{across}x{down}.vrt"
    path.write_text(f"<VRTDataset {size}>{place}{bands}</VRTDataset>")
    return path
