"""UCAS-AOD: a folder a class; a row has the corners, then an angle and an upright box."""

import re
from pathlib import Path

from aslant.labels.entries import Entry
from aslant.labels.rows import on_line, read_lines

BACKGROUND_FOLDER = "neg"
_CLASS = r"[^-+.\d\s]\S*"


def is_row(line: str) -> bool:
    """Whether a file's first line is in this format. A common repack puts the class first."""
    return bool(re.fullmatch(rf"\s*({_CLASS}\s+)?([-+.\deE]+\s+){{13}}", line + " "))


def read(path: Path) -> list[Entry]:
    entry = Entry(path, path.stem)
    for number, line in read_lines(path):
        place, words = on_line(path, number), line.split()
        if len(words) != 13 + bool(re.match(_CLASS, words[0])):
            raise place.expected("[class] x1 y1 x2 y2 x3 y3 x4 y4 angle x y width height", line)
        name = words[0] if len(words) == 14 else path.absolute().parent.name.lower()
        entry.add(place.numbers(words[-13:])[:8], name)
    return [entry]
