import csv

import numpy as np
import pytest
from label_files import put

import aslant
from aslant import AslantError, Detections

QUAD = "10 20 50 20 52 40 10 40"


@pytest.mark.parametrize(
    "text",
    [
        f"{QUAD} ship 0\n",
        f"imagesource:Google Earth\ngsd:null\n{QUAD} ship",
        f"\ufeffimagesource:x\r\n\r\n{QUAD} ship 0\r\n\r\n",
        "\ufeff" + f"{QUAD} ship 0 ".replace(" ", "\t"),
        "1e1 20.0 +50 20 52 40 10 40  ship 0\r",
    ],
)
@pytest.mark.parametrize("image", ["a.png", "a.v2 b.JPG", "é.tif"])
def test_dota_however_it_is_typed(tmp_path, text, image):
    put(tmp_path / "images" / image)
    put((tmp_path / "labelTxt" / image).with_suffix(".txt"), text)
    (sample,) = aslant.read_dataset(tmp_path)
    assert sample.path.name == image
    assert sample.objects.corners.tolist() == [[[10, 20], [50, 20], [52, 40], [10, 40]]]
    assert (sample.objects.names, sample.objects.difficult.tolist()) == (["ship"], [False])


def test_dota_flags_spaced_names_and_background_images(tmp_path):
    put(tmp_path / "labelTxt" / "a.txt", f"{QUAD} oil tank 2\n{QUAD} 747 0\n")
    put(tmp_path / "labelTxt" / "b.txt", "")
    put(tmp_path / "images" / "b.png")
    put(tmp_path / "images" / "c.png")
    a, b, c = aslant.read_dataset(tmp_path)
    assert (a.objects.names, a.objects.difficult.tolist()) == (["oil tank", "747"], [True, False])
    assert (len(b.objects), b.has_labels, len(c.objects), c.has_labels) == (0, True, 0, False)
    with pytest.raises(AslantError, match="'a' but no image"):
        _ = a.raster


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{QUAD} ship\n1 2 3 4 ship", r"a\.txt, line 2: expected"),
        (f"{QUAD} ship".replace("52", "52,5"), "line 1: '52,5' is not"),
        (f"{QUAD} ship".replace("20", "nan"), "'nan' is not"),
        (f"{QUAD} ship 0 {QUAD} ship 0", "line 1: expected"),
        (f"0 {QUAD}", "line 1: expected"),
        (f"{QUAD} ship".encode("utf-16"), "UTF-8"),
        (f"{QUAD} ship".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_bad_dota_rows_name_the_cause(tmp_path, text, message):
    put(tmp_path / "labelTxt" / "a.txt", text)
    with pytest.raises(AslantError, match=message):
        aslant.read_dataset(tmp_path)


def test_a_set_without_splits_gets_a_validation_part(tmp_path):
    for i in range(20):
        put(tmp_path / "labelTxt" / f"{i}.txt", f"{QUAD} ship")
    train, val, everything = (
        {sample.objects.image for sample in aslant.read_dataset(tmp_path, split)}
        for split in ("train", "val", None)
    )
    assert (len(train), len(val)) == (18, 2)
    assert train | val == everything


def yolo(folder, row, settings="train: images/train\nnames: [no, ship]"):
    put(folder / "data.yaml", settings)
    put(folder / "images" / "train" / "a.jpg", pixels=np.zeros((50, 100), np.uint8))
    put(folder / "labels" / "train" / "a.txt", row)
    return aslant.read_dataset(folder)


@pytest.mark.parametrize(
    "settings",
    [
        "train: images/train\nnames: [no, ship]",
        "path: /not/here\ntrain: images\\train\nval:\nnames:\n  1: ship\n  0: no",
        "\ufefftrain: [../images/train]\r\nnames: ['no', 'ship']\r\n",
    ],
)
def test_yolo_keeps_corners_beyond_the_image(tmp_path, settings):
    data = yolo(tmp_path, "1 -0.02 0.1 1.13 0.1 1.13 0.5 -0.02 0.5\n", settings)
    assert data.classes == ("no", "ship")
    assert data[0].objects.names == ["ship"]
    assert data[0].objects.boxes[0] == pytest.approx([55.5, 15, 115, 20, 0])


@pytest.mark.parametrize(
    ("row", "message"),
    [(f"0 {QUAD}", "52 looks like pixels"), ("2" + " .5" * 8, "class 2"), ("0 .5", "expected")],
)
def test_bad_yolo_rows_name_the_cause(tmp_path, row, message):
    with pytest.raises(AslantError, match=rf"a\.txt, line 1: {message}"):
        yolo(tmp_path, row)


def test_yolo_upright_and_polygon_rows(tmp_path):
    rows = "1 0.5 0.5 0.4 0.2\n1 0.1 0.2 0.3 0.2 0.5 0.2 0.5 0.6 0.3 0.6 0.1 0.6\n"
    boxes = yolo(tmp_path, rows)[0].objects.boxes
    np.testing.assert_allclose(boxes, [[50, 25, 40, 10, 0], [30, 20, 40, 20, 0]], atol=1e-4)
    assert aslant.read_dataset(tmp_path / "labels" / "train")[0].objects.names == ["ship"] * 2


@pytest.mark.parametrize(
    ("name", "split", "images", "objects"),
    [
        ("hrsc", "train", 615, 1602),
        ("hrsc/data.yaml", "val", 153, 412),
        ("ssdd", None, 1160, 2587),
        ("ssdd", "test", 232, 546),
        ("nwpu", "train", 434, 2609),
        ("nwpu/annotations/val.json", None, 108, 700),
        ("dior", None, 80, 4925),
        ("dota", None, 11, 1433),
        ("formats/hrsc", None, 1, 1),
        ("formats/rolabelimg", None, 2, 8),
        ("formats/label-studio", None, 24, 24),
        ("formats/roboflow-yolov5-obb", "val", 1, 2),
        ("formats/ucas-aod", None, 1, 2),
    ],
)
def test_real_counts(real_data, name, split, images, objects):
    data = aslant.read_dataset(real_data / name, split)
    assert (len(data), sum(len(sample.objects) for sample in data)) == (images, objects)


def some(image, classes=("=SUM(A1)", "a/b, é", "'+x"), count=30):
    rng = np.random.default_rng(0)
    boxes, labels = rng.uniform(1, 900, (count, 5)), rng.integers(0, len(classes), count)
    return Detections.from_boxes(boxes, labels, classes, scores=rng.random(count), image=image)


@pytest.mark.parametrize(("name", "format"), [("out.csv", None), ("out", "dota")])
def test_results_come_back_as_written(tmp_path, name, format):
    found = some("-my scene.v2.png")
    aslant.write([found, some("empty.png", count=0)], tmp_path / name, format)
    (back,) = aslant.read_predictions(tmp_path / name)
    back, found = back[np.argsort(back.scores)], found[np.argsort(found.scores)]
    assert found.image.startswith(back.image)
    assert back.names == found.names
    np.testing.assert_allclose(back.corners, found.corners, atol=0.006)


@pytest.mark.parametrize(("separator", "mark"), [(";", ","), (";", "."), ("\t", ".")])
def test_csv_as_a_spreadsheet_saves_it(tmp_path, separator, mark):
    header = ["image", "class", "score", *(f"{axis}{i}" for i in "1234" for axis in "xy")]
    row = ["a.png", "ship, large", f"0{mark}5", f"1{mark}25", *"2929515"]
    path = put(tmp_path / "a.csv", "\n".join(map(separator.join, (header, row))))
    (found,) = aslant.read_predictions(path)
    assert (found.names, found.scores.tolist()) == (["ship, large"], [0.5])
    assert [1.25, 2] in found.corners[0].tolist()


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    aslant.write(some("@x.png"), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        cells = {cell for row in list(csv.reader(file))[1:] for cell in row[:2]}
    assert cells == {"'@x.png", "'=SUM(A1)", "a/b, é", "''+x"}


@pytest.mark.parametrize(("name", "format"), [("out.csv", None), ("out", "dota")])
def test_a_failed_write_leaves_the_earlier_output(tmp_path, name, format):
    def failing():
        yield some("b.png", count=3)
        raise AslantError("unreadable")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    aslant.write(some("a.png"), tmp_path / name, format)
    before = contents()
    with pytest.raises(AslantError, match="unreadable"):
        aslant.write(failing(), tmp_path / name, format)
    assert contents() == before


def test_task1_files_of_an_earlier_model_do_not_linger(tmp_path):
    put(tmp_path / "notes.txt", "mine")
    aslant.write(some("a.png", ("car",)), tmp_path, "dota")
    aslant.write(some("a.png", ("ship",)), tmp_path, "dota")
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "Task1_ship.txt"}


def test_detections_slice_like_an_array_and_are_read_only():
    found = some("a.png")
    sure = found[found.scores > 0.5]
    assert len(sure) == (found.scores > 0.5).sum()
    assert (sure.image, len(found[3]), len(found[:4]), len(found[[]])) == ("a.png", 1, 4, 0)
    with pytest.raises(ValueError, match="read-only"):
        sure.scores[0] = 1
