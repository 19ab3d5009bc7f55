"""The XML, JSON and GIS label formats, and conversion between all of them."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from label_files import NOISE, put, tags, voc
from maps import UTM, geotiff, on_map, save_json, save_layer

import aslant
from aslant import AslantError, Detections
from aslant.geometry.boxes import to_corners
from aslant.imagery.georeference import reproject
from aslant.imagery.raster import BLANK, Raster
from aslant.labels.dataset import Sample
from aslant.training.recipe import Recipe
from aslant.training.sampling import Crops


def only(path, **options):
    (sample,) = aslant.read_dataset(path, **options)
    return sample.objects


def has_corner(objects, x, y):
    return np.abs(objects.corners[0] - (x, y)).max(1).min() < 0.01


def test_rolabelimg(tmp_path):
    box = tags(robndbox=tags(cx=2672.1522, cy=1101.0652, w=513, h=657, angle=0.142163))
    assert has_corner(only(put(tmp_path / "a.xml", voc(box))), 2464.78, 739.54)


@pytest.mark.parametrize("rotation", [18.5, None])
def test_cvat_boxes_in_its_xml_and_its_coco(tmp_path, rotation):
    turn = f'rotation="{rotation}"' if rotation else ""
    box = f'<box label="é" xtl="172.17" ytl="-67.74" xbr="379.49" ybr="1063.68" {turn}/>'
    xml = put(tmp_path / "a.xml", f'<annotations><image name="a.jpg">{box}</image></annotations>')
    annotation = {"image_id": 1, "category_id": 7, "bbox": [172.17, -67.74, 207.32, 1131.42]}
    annotation |= {"segmentation": [], "attributes": {"rotation": rotation} if rotation else {}}
    content = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 7, "name": "é"}]}
    for path in (xml, save_json(tmp_path / "a.json", content | {"annotations": [annotation]})):
        assert has_corner(only(path), *((357.03, -71.40) if rotation else (172.17, -67.74)))
        assert only(path).names == ["é"]


def test_label_studio_turns_about_the_corner_in_pixels(tmp_path):
    value = {"x": 20, "y": 20, "width": 30, "height": 20, "rotation": 90, "rectanglelabels": ["a"]}
    region = {"type": "rectanglelabels", "original_width": 1000, "original_height": 500}
    done = {"data": {"image": "/data/upload/1/0a1b2c3d-my%20a.png"}}
    done["annotations"] = [{"result": [region | {"value": value}]}]
    cv2.imwrite(tmp_path / "my a.png", np.zeros((500, 1000), np.uint8))
    objects = only(save_json(tmp_path / "export.json", [done, {"data": {"image": "unseen.png"}}]))
    assert objects.image == "my a.png"
    assert objects.boxes[0] == pytest.approx([150, 250, 300, 100, -np.pi / 2])


def test_labelme_and_x_anylabeling_shapes(tmp_path):
    shapes = [
        {"label": "a", "shape_type": "rectangle", "points": [[50, 30], [10, 10]]},
        {"label": "a", "shape_type": "rotation", "points": to_corners([9, 9, 8, 2, 1])[0].tolist()},
        {"label": "b", "shape_type": "circle", "points": [[20, 20], [23, 24]], "difficult": True},
    ]
    objects = only(save_json(tmp_path / "a.json", {"shapes": shapes}))
    np.testing.assert_allclose(
        objects.boxes[:, :4], [[30, 20, 40, 20], [9, 9, 8, 2], [20, 20, 10, 10]]
    )
    assert objects.difficult.tolist() == [False, False, True]


@pytest.mark.parametrize("layout", ["FullDataSet", "folders"])
def test_hrsc2016_splits_and_levels(tmp_path, layout):
    ship = tags(Class_ID=5, mbox_cx=50, mbox_cy=60, mbox_w=80, mbox_h=20, mbox_ang=0.5)
    table = "".join(
        tags(HRSC_Class=tags(Class_ID=key, Class_Layer=layer, Class_EngName=name, HRS_Class_ID=up))
        for key, layer, name, up in [(1, 0, "ship", ""), (2, 1, "carrier", 1), (5, 2, "Nimitz", 2)]
    )
    for i, split in enumerate(["Train", "Train", "Test"]):
        home = tmp_path / (layout if layout == "FullDataSet" else split)
        put(home / "AllImages" / f"{i}.bmp")
        put(home / "Segmentations" / f"{i}.png")
        put(
            home / "Annotations" / f"{i}.xml",
            tags(HRSC_Image=tags(HRSC_Objects=tags(HRSC_Object=ship))),
        )
        put(home / "sysdata.xml", tags(sysdata=tags(HRSC_Classes=table)))
    if layout == "FullDataSet":
        for split, text in {
            "train": "0",
            "val": "1",
            "trainval": "0\r\n1\r\n",
            "test": "2",
        }.items():
            put(tmp_path / "ImageSets" / f"{split}.txt", text)
    assert [len(aslant.read_dataset(tmp_path, x)) for x in ("train", "val", "test")] == [1, 1, 1]
    levels = [only(tmp_path, split="test", level=level) for level in (1, 2, 3)]
    assert [x.names[0] for x in levels] == ["ship", "carrier", "Nimitz"]
    assert levels[0].image == "2.bmp"
    assert levels[0].boxes[0] == pytest.approx([50, 60, 80, 20, 0.5])


def test_ucas_aod_keeps_its_colliding_names_apart(tmp_path):
    row = "\t".join(f"{x:e}" for x in [10, 10, 50, 10, 50, 30, 10, 30, 0, 10, 10, 40, 20]) + "\t\n"
    for folder in ("CAR", "PLANE", "Neg"):
        put(tmp_path / "ucas" / folder / "P0001.png")
    for folder in ("CAR", "PLANE"):
        put(tmp_path / "ucas" / folder / "P0001.txt", row)
    found = {x.objects.image: x.objects.names for x in aslant.read_dataset(tmp_path / "ucas")}
    assert found == {"CAR/P0001.png": ["car"], "PLANE/P0001.png": ["plane"], "Neg/P0001.png": []}
    aslant.convert(tmp_path / "ucas", tmp_path / "out", "yolo")
    assert len(aslant.read_dataset(tmp_path / "out")) == 3


LAUGHS = (
    '<!DOCTYPE annotation [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>'
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", voc(tags(robndbox=tags(cx=1, cy=2, w=3, h="x", angle=0))), "line 2: 'x' is not"),
        ("a.xml", "\n\n" + voc(tags(robndbox=tags(cx=1))), "line 4: a coordinate is missing"),
        ("a.xml", voc(tags(robndbox="", bndbox=tags(xmin=1, ymin=1, xmax=2, ymax=2))), "line 2"),
        ("a.xml", voc(tags(bndbox=tags(xmin=1, ymin=1, xmax=2, ymax=2)), ""), "has no class"),
        ("a.xml", voc("")[:-5], "line 3"),
        ("a.txt", "20 " * 13 + "\n" + "20 " * 14, "line 2: expected"),
        ("a.xml", LAUGHS, "entities"),
        ("a.xml", "<annotation>" + "<a>" * 100_000, "nesting"),
        ("a.xml", '<annotations><image><points label="a"/></image></annotations>', "<points>"),
        (
            "a.json",
            '{"shapes": [{"label": "a", "points": [[1, 2]], "shape_type": "point"}]}',
            "shape 1",
        ),
        ("a.json", '{"shapes": [\n{"label": "a",,}]}', "line 2"),
        ("a.json", '{"shapes": [], "x": ' + "[" * 1_000_000, "nested"),
        (
            "a.json",
            '{"images": [], "categories": [], "annotations": [{"image_id": 1}]}',
            "category_id",
        ),
        ("a.gpkg", "<OGRVRTDataSource/>", "is not the .gpkg"),
        ("a.geojson", '{"type": "FeatureCollection", "crs": {"type": "link"}}', "links to its CRS"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_not_understood_is_an_error_with_its_place(tmp_path, name, text, message):
    with pytest.raises(AslantError, match=f"{name}.*{message}"):
        aslant.read_dataset(put(tmp_path / name, text))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with put(tmp_path / "a.xml", "<annotation>").open("r+") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(AslantError, match="over the limit"):
        aslant.read_dataset(tmp_path)


def test_labels_drawn_on_another_size_are_refused(tmp_path):
    put(tmp_path / "a.png")
    shapes = [{"label": "a", "shape_type": "rectangle", "points": [[5, 5], [9, 9]]}]
    save_json(tmp_path / "a.json", {"shapes": shapes, "imageWidth": 300, "imageHeight": 400})
    with pytest.raises(AslantError, match=r"300x400 pixels.*400x300"):
        aslant.read_dataset(tmp_path)


def varied(raster):
    """Random boxes, some partly outside, a diamond, and a quadrilateral that is no rectangle."""
    boxes = np.random.default_rng(1).uniform((0, 0, 5, 5, -2), (400, 300, 90, 40, 2), (20, 5))
    odd = [[[50, 0], [100, 50], [50, 100], [0, 50]], [[10, 20], [50, 20], [58, 44], [13, 40]]]
    corners = np.concatenate([to_corners(boxes), odd])
    return Detections.from_corners(corners, np.arange(22) % 2, ["bâteau", "no"], raster=raster)


@pytest.mark.parametrize(
    "to",
    ["dota", "yolo", "coco", "labelme", "label-studio", "gpkg", "geojson", "shp", "fgb", "csv"],
)
def test_a_round_trip_moves_no_corner(tmp_path, to):
    objects = varied(Raster(geotiff(tmp_path / "my scène.v2.tif", NOISE)))
    out = tmp_path / ("out" if to in ("dota", "yolo", "coco") or "label" in to else f"out.{to}")
    aslant.convert(aslant.Dataset("x", objects.classes, (Sample(objects),)), out, to)
    back = only(out)
    assert (back.image, len(back), back.source.width) == (objects.image, 22, 400)
    apart = (
        np.abs(objects.corners[:, None, :, None] - back.corners[:, None]).max(-1).min(-1).max(-1)
    )
    assert apart.min(1).max() < 0.01
    assert back[apart.argmin(1)].names == objects.names


@pytest.mark.parametrize("to", ["dota", "yolo", "coco", "labelme", "label-studio"])
def test_splits_are_seeded_and_survive(scenes, tmp_path, to):
    def names(folder, seed):
        counts = aslant.convert(scenes, tmp_path / folder, to, split=(2, 1, 1), seed=seed)
        assert counts == {"train": 4, "val": 2, "test": 2}
        parts = (aslant.read_dataset(tmp_path / folder, split) for split in counts)
        return [[(x.raster.width, len(x.objects), x.objects.image) for x in part] for part in parts]

    assert names("a", 1) == names("b", 1) != names("c", 2)
    with pytest.raises(AslantError, match="already exists"):
        names("a", 1)


def test_convert_says_what_is_lost(tmp_path, command):
    objects = varied(Raster(put(tmp_path / "a.png")))
    objects = replace(objects, difficult=objects.labels == 0, scores=np.full(22, 0.5))
    aslant.write(objects, tmp_path / "in", "coco")
    code, _, err = command("convert", tmp_path / "in", "-o", tmp_path / "yolo", "--to", "yolo")
    assert (code, "difficult" in err, "scores" in err) == (0, True, True)
    assert command("convert", tmp_path / "in", "-o", tmp_path / "me", "--to", "labelme")[2] == ""
    assert (only(tmp_path / "me").difficult.sum(), only(tmp_path / "me").scores[0]) == (11, 0.5)


def test_tiles_hold_the_pixels_and_objects_under_them(tmp_path):
    boxes = [[60, 50, 40, 10, 0.3], [200, 50, 40, 10, 0]]
    objects = Detections.from_boxes(boxes, [0, 0], ["a"], raster=Raster(put(tmp_path / "s.png")))
    aslant.convert(
        aslant.Dataset("x", ("a",), (Sample(objects),)), tmp_path / "t", "dota", tile=200
    )
    tiles = {x.objects.image: x for x in aslant.read_dataset(tmp_path / "t")}
    assert len(tiles) == 6
    first, second = tiles["s__1__0___0.png"], tiles["s__1__160___0.png"]
    assert first.objects.difficult.tolist() == [False, True]
    assert first.objects.boxes[1] == pytest.approx([190, 50, 20, 10, 0])
    assert second.objects.boxes[0] == pytest.approx([40, 50, 40, 10, 0])
    assert (second.raster.read() == objects.source.read()[:200, 160:360]).all()


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson"])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
def test_a_layer_in_any_crs_with_its_labelled_area(tmp_path, suffix, crs):
    def moved(*rectangles):
        return [shapely.transform(on_map(*x), lambda p: reproject(p, UTM, crs)) for x in rectangles]

    geotiff(tmp_path / "scene.tif", NOISE)
    shapes = moved((10, 20, 50, 40), (10, 200, 50, 220), (300, 20, 340, 40))
    save_layer(tmp_path / f"ships{suffix}", shapes, crs, Type=["tug", "ferry", "tug"])
    save_layer(tmp_path / f"labelled-area{suffix}", moved((0, 0, 100, 300)), crs)
    data = aslant.read_dataset(tmp_path)
    assert data[0].objects.names == ["tug", "ferry"]
    assert data[0].objects.boxes[0] == pytest.approx([30, 30, 40, 20, 0], abs=1e-3)
    assert data[0].area.bounds == pytest.approx((0, 0, 100, 300), abs=1e-3)

    train, val = data.hold_out()
    assert (train[0].objects.names, val[0].objects.names) == (["tug"], ["ferry"])
    assert train[0].area.intersection(val[0].area).area == 0
    crop = Crops(train, Recipe(crop=320, rotate=0, zoom=1, colour=0), 1)[0].pixels[0, ..., 0]
    assert (crop != BLANK).sum() == pytest.approx(100 * 120, rel=0.05)


def test_layers_that_do_not_fit_are_errors(tmp_path):
    geotiff(tmp_path / "scene.tif", NOISE)
    near, far = on_map(0, 0, 9, 9), on_map(900, 0, 909, 9)
    for name, shapes, fields, message in [
        ("a", [near, far], {}, "feature 2: it lies on none"),
        ("b", [near, near.centroid], {}, "feature 2: not a polygon"),
        ("c", [near, near], {"class": ["x", None]}, "feature 2: the object has no class"),
        ("d", [near], {"sorte": ["x"]}, "--class-field"),
    ]:
        with pytest.raises(AslantError, match=message):
            aslant.read_dataset(save_layer(tmp_path / f"{name}.gpkg", shapes, **fields))
    assert only(tmp_path / "d.gpkg", class_field="sorte").names == ["x"]


def test_a_source_says_in_which_images_it_labels_a_class(tmp_path):
    for name, kind in {"car-park": "car", "port": "ship", "road": "ship"}.items():
        put(tmp_path / "labelTxt" / f"{name}.txt", f"0 0 9 0 9 9 0 9 {kind}")

    def unlabelled(**source):
        return [set(x.unlabelled) for x in aslant.read_dataset(tmp_path, **source)]

    assert unlabelled(only_in={"car": "present"}) == [set(), {"car"}, {"car"}]
    assert unlabelled(only_in={"car": ["car-*", "road"]}) == [set(), {"car"}, set()]
    assert unlabelled(classes=["ship"]) == [{"car"}] * 3
    assert aslant.read_dataset(tmp_path, min_size=10)[0].objects.difficult.all()


def test_check_finds_each_kind_of_problem(tmp_path, command):
    good = "10 10 50 10 50 30 10 30"
    rows = f"{good} ship\n{good} Ship\n5 5 9 9 9 9 5 5 ship\n910 1 950 1 950 9 910 9 ship 1"
    for name, text in {
        "train/a": rows,
        "train/lost": f"{good} ship",
        "val/b": "",
        "val/cut": "",
    }.items():
        put((tmp_path / name).parent / "labelTxt" / f"{name.split('/')[1]}.txt", text)
    put(tmp_path / "train" / "images" / "a.png")
    put(tmp_path / "val" / "images" / "b.bmp")
    put(tmp_path / "val" / "images" / "cut.png", "no picture")
    cv2.imwrite(tmp_path / "val" / "images" / "bare.png", NOISE + 50)
    code, out, _ = command("check", tmp_path, "--json", "--sheet", tmp_path / ".sheet.png")
    facts = json.loads(out)
    assert code == 0
    assert (facts["images"], facts["objects"], facts["classes"]) == (5, 5, {"Ship": 1, "ship": 4})
    assert (facts["empty_label_files"], facts["without_label_file"]) == (2, 1)
    assert facts["length"]["32 to 64"] == 4
    assert sorted(problem["kind"] for problem in facts["problems"]) == [
        *("box off the image", "degenerate box", "duplicate box", "missing image"),
        *("same image in two splits", "similar class names", "unreadable image"),
    ]
    assert cv2.imread(tmp_path / ".sheet.png").max() > 200
    assert "duplicate box: a.png, object 2" in command("check", tmp_path)[1]
