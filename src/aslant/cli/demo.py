from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aslant
from aslant.cli.evaluate import print_scores
from aslant.cli.options import Output
from aslant.cli.predict import predict

# Swift cut down until it learns in half a minute
_SMALL: dict[str, Any] = {
    "stage_widths": (16, 32, 48, 48),
    "stage_blocks": (0, 1, 1, 1),
    "neck_width": 32,
    "crop": 128,
    "tile": 512,
    "overlap": 0.25,
    "learning_rate": 8e-3,
    "warmup": 20,
    "validations": 2,
}


def demo(*, output: Output = Path("aslant-demo"), steps: int = 600) -> None:
    """Train a small model on rendered scenes, score it, and draw what it finds in a new one.

    Args:
        output: The folder for the run, the table and the picture.
        steps: How long to train.
    """
    from aslant.synthetic import write_scenes

    with TemporaryDirectory() as scratch:
        data = Path(scratch, "synthetic-harbours")
        write_scenes(data / "train", count=64, size=256, seed=1)
        write_scenes(data / "val", count=16, size=256, seed=2)
        write_scenes(data / "test", count=1, size=640, seed=3)
        run = output / "run"
        aslant.train(data, "swift-n", run, resume=True, scale=1.0, steps=steps, **_SMALL)
        print("Scores on synthetic scenes, which say nothing about real imagery:")
        print_scores(aslant.evaluate(data, run))
        print("\nFound in a new scene:")
        predict(
            str(data / "test" / "images"),
            model=str(run),
            output=output / "found.csv",
            preview=output,
        )
    print(f"\nSee {output / 'scene-0.png.preview.jpg'} and {output / 'found.csv'}")
