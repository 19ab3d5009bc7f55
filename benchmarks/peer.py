"""Drives Ultralytics and SAHI. It runs in their own environment; Aslant never imports them."""

import csv
import os
import statistics
import sys
import time
from itertools import pairwise, product
from pathlib import Path


def export(name, side, data):
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import OBBModel

    # One class, like ours, and with normalisation statistics that keep activations in range
    network = OBBModel(f"{name}.yaml", nc=1, verbose=False).train()
    with torch.no_grad():
        for _ in range(100):
            network(torch.rand(2, 3, 64, 64))
    network.task, network.names = "obb", {0: "ship"}
    torch.save({"model": network, "train_args": {"task": "obb"}}, f"{name}-{side}.pt")
    YOLO(f"{name}-{side}.pt").export(format="openvino", int8=True, imgsz=int(side), data=data)


def network_time(folder):
    import numpy as np
    import openvino

    model = openvino.compile_model(
        next(Path(folder).glob("*.xml")), "CPU", {"PERFORMANCE_HINT": "LATENCY"}
    )
    pixels, times = np.random.default_rng(0).random((1, 3, 1024, 1024), np.float32), []
    for _ in range(120):
        start = time.perf_counter()
        model(pixels)
        times.append(time.perf_counter() - start)
    print(statistics.median(times[20:]))


def photos(model, images, side, output="peer.csv", least=0.25):
    from ultralytics import YOLO

    results = YOLO(model, task="obb").predict(
        images, imgsz=int(side), conf=least, stream=True, verbose=False
    )
    with Path(output).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "class", "score", *(f"{a}{i}" for i in "1234" for a in "xy")])
        for result in results:
            columns = (
                result.obb.cls.tolist(),
                result.obb.conf.tolist(),
                result.obb.xyxyxyxy.flatten(1).tolist(),
            )
            for label, score, corners in zip(*columns, strict=True):
                table.writerow([Path(result.path).name, result.names[int(label)], score, *corners])


def scene(model, image):
    import PIL.Image
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    PIL.Image.MAX_IMAGE_PIXELS = None
    detector = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=model, device="cpu", image_size=1024
    )
    # Less overlap than ours or SAHI's default, and no pass over the whole image
    slices = {"slice_height": 1024, "slice_width": 1024, "perform_standard_pred": False}
    overlap = {"overlap_height_ratio": 0.125, "overlap_width_ratio": 0.125}
    print(
        len(
            get_sliced_prediction(
                image, detector, **slices, **overlap, verbose=0
            ).object_prediction_list
        )
    )


def train(work, side, minutes, images):
    import torch
    from ultralytics import YOLO

    model, data = YOLO("yolo11n-obb.yaml"), f"{work}/data.yaml"
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.process_cpu_count()))
    options = {"batch": 8, "cache": "ram", "pretrained": False, "plots": False, "val": False}
    model.train(
        data=data, imgsz=int(side), time=float(minutes) / 60, project=work, device="cpu", **options
    )
    folder = YOLO(model.trainer.last).export(
        format="openvino", int8=True, imgsz=int(side), data=data
    )
    photos(folder, images, side, f"{work}/peer.csv", least=0.01)


def rates(data, image, side, batch, seconds, device):
    """Megapixels a second in training, and over a scene's tiles."""
    import cv2
    from ultralytics import YOLO

    side, batch, seconds, ends = int(side), int(batch), float(seconds), []

    def note(trainer):
        ends.append(time.perf_counter())
        trainer.stop = len(ends) > 4 and ends[-1] - ends[3] > seconds

    model = YOLO("yolo11n-obb.yaml")
    model.add_callback("on_train_batch_end", note)
    options = {"cache": "ram", "pretrained": False, "plots": False, "val": False, "epochs": 10_000}
    options |= {"workers": os.process_cpu_count(), "amp": device != "cpu" and "bf16"}
    model.train(data=data, imgsz=side, batch=batch, device=device, project=Path.cwd(), **options)
    # The median leaves out its pauses between epochs, which are short here.
    training = batch * side**2 / statistics.median(b - a for a, b in pairwise(ends[3:]))

    scene, step, times = cv2.imread(image), side * 7 // 8, []
    places = (range(0, length - side // 8, step) for length in scene.shape[:2])
    tiles = [scene[y : y + side, x : x + side] for y, x in product(*places)]
    options = {"imgsz": side, "half": device != "cpu", "device": device, "verbose": False}
    for _ in range(3):
        start = time.perf_counter()
        for i in range(0, len(tiles), batch):
            model.predict(tiles[i : i + batch], conf=0.9, **options)
        times.append(time.perf_counter() - start)
    print([training / 1e6, scene[..., 0].size / 1e6 / min(times)])


if __name__ == "__main__":
    jobs = {
        "export": export,
        "time": network_time,
        "photos": photos,
        "scene": scene,
        "train": train,
        "rates": rates,
    }
    jobs[sys.argv[1]](*sys.argv[2:])
