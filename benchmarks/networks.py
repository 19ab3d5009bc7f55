"""Swift and YOLO-OBB in int8, on one 1024x1024 tile"""

from functools import partial

import torch

import aslant
from benchmarks.inputs import exported, tile, untrained
from benchmarks.measuring import header, peer, row, seconds

NEEDS = ("data", "peer")
PEERS = ("yolo11n-obb", "yolo26n-obb")


def peer_export(setting, name, side):
    """An untrained peer's OpenVINO int8 export. Its time does not depend on its weights."""
    folder = setting.work / f"{name}-{side}_int8_openvino_model"
    if not (data := setting.work / "calibration").exists():
        images = aslant.read_dataset(setting.data / "hrsc", "val")
        aslant.convert(images.split((1, 9))[0], data, "yolo", split=(1, 1))
    if not folder.exists():
        peer(setting, "export", name, side, data / "data.yaml")
    return folder


def run(setting):
    pixels = tile()
    paths = {name: peer_export(setting, name, 1024) for name in PEERS}
    for preset in ("swift-n", "swift-s"):
        network = untrained(preset, classes=1)
        with torch.no_grad():
            for _ in range(30):
                network.features(torch.from_numpy(pixels[:, :256, :256]))
        paths[preset] = exported(
            setting, preset, network, int8=True, calibrate=setting.work / "calibration"
        )
    times = {name: float(peer(setting, "time", paths[name]).output.split()[-1]) for name in PEERS}
    fastest = min(times.values())
    for preset in ("swift-n", "swift-s"):
        times[preset] = seconds(partial(aslant.load(paths[preset]).runtime, pixels), 200, 20)
    header("Network", "ms", "Against the faster YOLO")
    for name, time in times.items():
        row(f"`{name}`", f"{1e3 * time:.1f}", f"{fastest / time:.1f}x")
