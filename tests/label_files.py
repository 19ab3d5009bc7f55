"""Small label files and images for tests."""

import cv2
import numpy as np

NOISE = np.random.default_rng(0).integers(0, 100, (300, 400, 3), np.uint8)


def put(path, text=None, pixels=NOISE):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = cv2.imencode(path.suffix.lower(), pixels)[1].tobytes() if text is None else text
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def tags(**values):
    return "".join(f"<{key}>{value}</{key}>" for key, value in values.items())


def voc(shape, name="ship"):
    return f"<annotation>\n<object>{tags(name=name)}\n{shape}</object></annotation>"
