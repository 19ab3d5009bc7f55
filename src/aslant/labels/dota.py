"""DOTA: `labelTxt/NAME.txt` beside `images/`, a row `x1 y1 ... x4 y4 class [difficult]`."""

import re
from collections.abc import Iterable
from pathlib import Path

from aslant.labels.copies import put, stored
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections
from aslant.labels.entries import Entry
from aslant.labels.rows import number_table, on_line, read_lines

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
_HEADER = re.compile(r"\s*(imagesource|gsd|acquisition dates?)\s*:(.*)", re.IGNORECASE)


def is_row(line: str) -> bool:
    """Whether a file's first line is in this format."""
    return bool(_HEADER.match(line) or re.match(r"\s*([-+.\deE]+[\s,]+){8}[^-+.\d\s,]", line))


def read(path: Path) -> list[Entry]:
    entry, lines, fields = Entry(path, path.stem), [], []
    known: dict[tuple[str, ...], tuple[str, bool]] = {}
    for number, line in read_lines(path):
        if ":" in line and (header := _HEADER.match(line)):
            if header[1].lower() == "gsd" and re.fullmatch(r"\s*\d+(\.\d*)?\s*", header[2]):
                entry.gsd = float(header[2]) or None
            continue
        words = line.split()
        if (ending := tuple(words[8:])) not in known:
            flagged = len(ending) > 1 and _NUMBER.fullmatch(ending[-1])
            name = ending[:-1] if flagged else ending
            # A number in place of the class is a row of another format, or one that lost its class.
            if not name or any(map(_NUMBER.fullmatch, name[1:] if flagged else name)):
                layout = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
                raise on_line(path, number).expected(layout, line)
            flag = on_line(path, number).numbers(ending[-1:])[0] if flagged else 0
            if flag % 1:
                raise on_line(path, number).error(f"the difficult flag {flag:g} is not whole.")
            known[ending] = on_line(path, number).name(" ".join(name)), flag != 0
        lines.append(number)
        fields += words[:8]
        entry.names.append(known[ending][0])
        entry.difficult.append(known[ending][1])
    entry.outlines, entry.scores = list(number_table(path, lines, fields, 8)), [1.0] * len(lines)
    return [entry]


def one_word(name: str) -> str:
    """Other tools split a row at every space."""
    return "-".join(name.split())


def write(images: Iterable[Detections], folder: Path, split: str | None) -> None:
    for objects in stored(images, folder / (split or "") / "images"):
        gsd = objects.raster and objects.raster.gsd
        rows = [f"imagesource:unknown\ngsd:{gsd:.9g}\n"] if gsd else []
        columns = objects.corners.reshape(-1, 8).tolist(), objects.names, objects.difficult
        rows += [
            f"{' '.join(f'{v:.2f}' for v in quad)} {one_word(name)} {int(flag)}\n"
            for quad, name, flag in zip(*columns, strict=True)
        ]
        put(folder / (split or "") / "labelTxt" / f"{image_stem(objects.image)}.txt", "".join(rows))
