"""Folder layouts as tools and data sets really leave them."""

import json

import numpy as np
import pytest
import shapely
from label_files import NOISE, put, tags, voc
from maps import NORTH_UP, geotiff, on_map, save_layer
from rasterio import Affine

import aslant
from aslant import AslantError

DOTA, YOLO = "10 10 50 10 50 30 10 30 ship 0", "0 .1 .1 .5 .1 .5 .3 .1 .3"
UCAS = "\t".join(f"{x:E}" for x in [10, 10, 50, 10, 50, 30, 10, 30, 0, 10, 10, 40, 20])
UPRIGHT = tags(bndbox=tags(xmin=10, ymin=10, xmax=50, ymax=30))


def lay_out(folder, files):
    for name, text in files.items():
        put(folder / name, text)
    return folder


def summary(path, split=None, **options):
    data = aslant.read_dataset(path, split, **options)
    return [(x.path and str(x.path.relative_to(path)), *x.objects.names) for x in data]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "images/a.png": None,
                "labelTxt/a.txt": DOTA,
                "labelTxt_hbb/a.txt": DOTA + "\n" + DOTA,
            },
            [("images/a.png", "ship")],
        ),
        (
            {"CAR/a.txt": UCAS, "PLANE/a.txt": UCAS, "PLANE/a.png": None},
            [(None, "car"), ("PLANE/a.png", "plane")],
        ),
        (
            {"train/images/a.png": None, "train/labelTxt/a.txt": DOTA, "val/labelTxt/a.txt": DOTA},
            [("train/images/a.png", "ship"), (None, "ship")],
        ),
        (
            {"images/test.png": None, "labelTxt/test.txt": DOTA, "labelTxt/README.txt": "Hello"},
            [("images/test.png", "ship")],
        ),
        (
            {
                "d/a.png": None,
                "d/a.txt": YOLO + " 0.9",
                "obj.names": "boat\n",
                "train.txt": "d/a.png",
            },
            [("d/a.png", "boat")],
        ),
        (
            {
                "dataset.yaml": "Train: train.txt\nnames: [boat]",
                "train.txt": "data/images/train/a.png",
                "images/train/a.png": None,
                "labels/train/a.txt": YOLO,
            },
            [("images/train/a.png", "boat")],
        ),
        (
            {
                "JPEGImages/a.png": None,
                "Annotations/a.xml": voc(UPRIGHT, "cafe\u0301"),
                "ImageSets/Main/default.txt": "a",
                "ImageSets/Main/ship_default.txt": "a  1",
            },
            [("JPEGImages/a.png", "caf\xe9")],
        ),
    ],
    ids=[
        "upright copy",
        "lost image",
        "other split",
        "named test",
        "darknet",
        "cvat yolo",
        "cvat voc",
    ],
)
def test_each_label_file_gets_its_own_image(tmp_path, files, expected):
    assert summary(lay_out(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"images/a.png": None, "labelTxt/a.txt": DOTA, "labelTxt-v1.5/a.txt": ""},
            "both label",
        ),
        (
            {"train/a.png": None, "train/a.txt": YOLO, "val/b.png": None, "val/b.txt": "0,1,2"},
            r"b\.txt, line 1",
        ),
        (
            {
                "data.yaml": "val: images/val\nnames: [a]",
                "images/val/a.png": None,
                "labels/v/a.txt": "",
            },
            "val has no label files",
        ),
        ({"labelTxt/a.txt": DOTA.replace("ship 0", "ship 0.87")}, "0.87 is not whole"),
        ({"a.png": None, "a.txt": "0 .5 .5 .4 .1 .3 .9"}, "line 1: expected"),
    ],
)
def test_an_ambiguous_layout_is_refused(tmp_path, files, message):
    with pytest.raises(AslantError, match=message):
        aslant.read_dataset(lay_out(tmp_path, files))


def test_cvats_voc_export_keeps_its_rotation(tmp_path):
    turn = tags(attributes=tags(attribute=tags(name="rotation", value=45.0)))
    (sample,) = aslant.read_dataset(put(tmp_path / "a.xml", voc(UPRIGHT + turn)))
    assert sample.objects.boxes[0] == pytest.approx([30, 20, 40, 20, np.pi / 4])


@pytest.mark.parametrize("pattern", ["im{}_jpg.rf.{}", "P{}__1__{}___0"])
def test_copies_and_tiles_of_one_picture_stay_on_one_side(tmp_path, pattern):
    lay_out(tmp_path, {f"labelTxt/{pattern.format(i // 3, i)}.png.txt": DOTA for i in range(30)})
    val = [sample.objects.image for sample in aslant.read_dataset(tmp_path, "val")]
    assert (len(val), len({name[:3] for name in val})) == (3, 1)


def test_splits_over_one_raster_each_need_their_own_ground(tmp_path):
    geotiff(tmp_path / "scene.tif", NOISE)
    save_layer(tmp_path / "train.gpkg", [on_map(10, 10, 50, 30)], name=["a"])
    save_layer(tmp_path / "val.gpkg", [on_map(310, 10, 350, 30)], name=["a"])
    with pytest.raises(AslantError, match="train_area and val_area"):
        aslant.read_dataset(tmp_path)
    save_layer(tmp_path / "train_area.gpkg", [on_map(0, 0, 200, 300)])
    save_layer(tmp_path / "val_area.gpkg", [on_map(200, 0, 400, 300)])
    (val,) = aslant.read_dataset(tmp_path, "val")
    assert (len(val.objects), val.area.bounds[0]) == (1, pytest.approx(200))


def test_a_feature_copied_to_another_scene_follows_its_place(tmp_path):
    geotiff(tmp_path / "a.tif", NOISE)
    geotiff(tmp_path / "b.tif", NOISE, transform=NORTH_UP @ Affine.translation(400, 0))
    shapes = [on_map(x, 10, x + 40, 30) for x in (10, 410, 500)]
    save_layer(tmp_path / "s.gpkg", shapes, name=list("xyz"), image=["a.tif", "a.tif", "b.tif"])
    assert summary(tmp_path) == [("a.tif", "x"), ("b.tif", "y", "z")]


def test_one_of_several_layers_is_chosen_by_name(tmp_path):
    geotiff(tmp_path / "a.tif", NOISE)
    for name in ("bay_area_ships", "planes"):
        save_layer(tmp_path / "p.gpkg", [on_map(10, 10, 50, 30)], layer=name, name=[name])
    with pytest.raises(AslantError, match="--layer"):
        aslant.read_dataset(tmp_path)
    assert summary(tmp_path, layer="planes") == [("a.tif", "planes")]
    save_layer(tmp_path / "q.gpkg", [shapely.GeometryCollection([on_map(1, 1, 5, 5)])])
    with pytest.raises(AslantError, match="feature 1: not a polygon"):
        aslant.read_dataset(tmp_path / "q.gpkg")


def coco(folder, *images):
    """Images of (class, outline) pairs."""
    names = sorted({name for image in images for name, _ in image})
    content = {
        "images": [
            {"id": i, "file_name": put(folder / f"{i}.png").name} for i in range(len(images))
        ],
        "categories": [{"id": name, "name": name} for name in names],
        "annotations": [
            {"image_id": i, "category_id": name, "segmentation": [np.ravel(outline).tolist()]}
            for i, image in enumerate(images)
            for name, outline in image
        ],
    }
    return put(folder / "labels.json", json.dumps(content))


@pytest.mark.parametrize("seed", range(10))
def test_a_symmetric_outline_is_boxed_along_its_axis(tmp_path, seed):
    half = np.array([[50, 0], [40, 5], [10, 5], [-8, 44], [-14, 44], [-6, 5], [-50, 3]])
    angle = (rng := np.random.default_rng(seed)).uniform(-np.pi, np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    outline = np.vstack([half, half[:0:-1] * (1, -1)]) @ turn + rng.normal(150, 0.4, (13, 2))
    path, expected = coco(tmp_path, [("airplane", outline)]), [[150, 150, 100, 88, angle]]
    along = aslant.read_dataset(path, class_map={"airplane": "plane"}, symmetric=["plane"])
    assert aslant.iou(along[0].objects.boxes, expected) > 0.93
    assert aslant.iou(aslant.read_dataset(path)[0].objects.boxes, expected) < 0.75


def test_a_class_may_be_unlabelled_in_the_images_of_another(tmp_path):
    square = [[10, 10], [50, 10], [50, 50], [10, 50]]
    path = coco(tmp_path, [("harbor", square)], [("ship", square)], [])
    data = aslant.read_dataset(path, not_with={"ship": ["harbor"]})
    assert [x.unlabelled for x in data] == [{"ship"}, set(), set()]
    with pytest.raises(aslant.AslantError, match="Did you mean 'harbor'"):
        aslant.read_dataset(path, not_with={"ship": ["harbour"]})
