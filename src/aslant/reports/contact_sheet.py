"""Some of a data set's images side by side, with their boxes."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from aslant.drawing import save_picture
from aslant.errors import AslantError
from aslant.labels.dataset import Dataset

_COLUMNS, _ROWS, _CELL, _CAPTION = 5, 4, 384, 20


def save_contact_sheet(data: Dataset, path: Path) -> None:
    """Images spread evenly through the set. One that cannot be read leaves its cell dark."""
    samples = [sample for sample in data if len(sample.objects)] or list(data)
    count = min(len(samples), _COLUMNS * _ROWS)
    columns = min(count, _COLUMNS)
    side = _CELL * _COLUMNS // max(columns, 2)
    sheet = np.full((-(-count // columns) * (side + _CAPTION), columns * side, 3), 24, np.uint8)
    for i in range(count):
        objects = samples[i * len(samples) // count].objects
        top, left = i // columns * (side + _CAPTION), i % columns * side
        cell = sheet[top : top + side + _CAPTION, left : left + side - 4]
        with suppress(AslantError):
            picture = objects.picture(side - 8)[:side, : side - 4]
            cell[_CAPTION : _CAPTION + picture.shape[0], : picture.shape[1]] = picture
        caption = f"{objects.image[-36:]} ({len(objects)})"
        cv2.putText(
            cell, caption, (2, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (230,) * 3, 1, cv2.LINE_AA
        )
    save_picture(sheet, path)
