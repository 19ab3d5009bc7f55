"""One mapping from a scene's values to bytes, so that all its tiles agree."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from aslant.spec import Values

_PERCENTILES = 0.3, 99.7
_DECIBEL_RANGE = 250
_FULL_SCALES = 1, 255, 1023, 2047, 4095, 10_000, 16_383, 32_767, 65_535


def _amplitude(values: NDArray[Any], kind: Values) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
        if kind == "decibels":
            values = np.exp(values * np.float32(np.log(10) / 20))
    return np.sqrt(np.maximum(values, 0)) if kind == "power" else values


@dataclass(frozen=True)
class Stretch:
    """`low` becomes 0 and `high` 255, band by band, after radar values become amplitudes."""

    kind: Values
    low: tuple[float, ...]
    high: tuple[float, ...]

    @staticmethod
    def measure(samples: NDArray[Any], kind: Values) -> Stretch:
        """From `(N, C)` valid pixels."""
        bands = samples.shape[1]
        if not len(samples):
            return Stretch("linear", (0.0,) * bands, (255.0,) * bands)
        if kind == "auto":  # reflectance, counts and amplitudes are not mostly negative
            kind = (
                "decibels"
                if np.median(samples) < 0 and np.ptp(samples) < _DECIBEL_RANGE
                else "linear"
            )
        values = _amplitude(samples, kind)
        levels = np.unique(values)
        if len(levels) <= 256 and levels[0] >= 0:
            # A finished 8-bit picture in a deeper type goes back to the bytes that it was.
            full = next((x for x in _FULL_SCALES if levels[-1] <= x * 1.001), np.inf)
            if levels[-1] > full / 4 and np.diff(levels).min(initial=full) > 0.7 * full / 255:
                return Stretch(kind, (0.0,) * bands, (float(full),) * bands)
        low, middle, high = np.percentile(values, [_PERCENTILES[0], 50, _PERCENTILES[1]], axis=0)
        # Open sea is nearly one value, whose noise must not be blown up to fill the range.
        spread = np.maximum(np.abs(middle) / 2, 1e-12)
        low, high = np.minimum(low, middle - spread), np.maximum(high, middle + spread)
        return Stretch(kind, tuple(low.tolist()), tuple(high.tolist()))

    def apply(self, band: NDArray[Any], index: int) -> NDArray[np.uint8]:
        """One `(H, W)` band as bytes."""
        gain = 255 / (self.high[index] - self.low[index])
        clipped = np.clip(_amplitude(band, self.kind), self.low[index], self.high[index])
        scaled = cv2.convertScaleAbs(clipped, alpha=gain, beta=-self.low[index] * gain)
        return np.asarray(scaled, np.uint8)
