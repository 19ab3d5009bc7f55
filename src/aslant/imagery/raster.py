"""An image as a model sees it: chosen bands, as bytes, in windows, at any scale."""

import math
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import uuid4

import cv2
import numpy as np
from numpy.typing import NDArray

from aslant.geometry.boxes import Floats
from aslant.imagery.bands import RGB, choose_bands
from aslant.imagery.decoding import (
    Decoder,
    Header,
    Source,
    Window,
    decode_jpeg,
    decoder,
    read_header,
)
from aslant.imagery.georeference import NOWHERE, Georeference, OnGround, reproject, unwrapped
from aslant.imagery.opening import fingerprint, held_open, open_raster
from aslant.imagery.resampling import Pixels, exact_scale, fitted, halvings, resample, strip_unit
from aslant.imagery.sources import file_name
from aslant.imagery.stretch import Stretch
from aslant.spec import Values

BLANK = 114  # the grey where there is no data, in training and in prediction

_VALUES_AT_ONCE = 2**23
_SAMPLE_GRID, _SAMPLE_SIDE = 12, 96
_ENOUGH_SAMPLES, _THINNED_SIDE = 20_000, 4096
_MARKERS = np.array([-99999, -32768, -32767, -9999, -999, 0, 32767, 65535])
_SPECKLE = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Raster:
    """A file, URL or HxWxC array. It holds no pixels and no open file, so it can go anywhere."""

    source: Source
    name: str = ""
    wanted: tuple[str, ...] = RGB  # a model's bands
    bands: Sequence[int] | None = None  # the image's own that stand for them, counted from 1
    values: Values = "auto"
    stated_gsd: float | None = field(default=None)  # metres a pixel, whatever the file says
    clip_sigmas: float | None = None  # deviations from each band's mean, beyond which it is cut

    def __post_init__(self) -> None:
        if isinstance(self.source, np.ndarray):
            if self.source.ndim == 2:
                object.__setattr__(self, "source", self.source[..., None])
        elif not self.name:
            object.__setattr__(self, "name", file_name(self.source))

    @cached_property
    def header(self) -> Header:
        return read_header(self.source)

    @property
    def width(self) -> int:
        return self.header.width

    @property
    def height(self) -> int:
        return self.header.height

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def middle(self) -> Floats:
        return np.array([self.width / 2, self.height / 2])

    @cached_property
    def georeference(self) -> Georeference:
        if isinstance(self.source, np.ndarray):
            return NOWHERE
        with open_raster(self.source) as file:
            return Georeference.of(file, self.header.upright_to_stored).checked(
                self.name, self.whole
            )

    @cached_property
    def fingerprint(self) -> str:
        """Text that changes when the image does. An array's is unlike any other's."""
        return uuid4().hex if isinstance(self.source, np.ndarray) else fingerprint(self.source)

    def held_open(self) -> AbstractContextManager[None]:
        return nullcontext() if isinstance(self.source, np.ndarray) else held_open(self.source)

    @cached_property
    def gsd(self) -> float | None:
        """Metres a pixel at the centre, if known."""
        if self.stated_gsd or self.georeference.crs is None:
            return self.stated_gsd
        pixel = self.georeference.measure(np.array([[*self.middle, 1, 1, 0]]))
        gsd = math.sqrt(pixel.length_m[0] * pixel.width_m[0])
        return gsd if 0 < gsd < math.inf else None

    def to_pixels(self, points: Floats, crs: str | None) -> Floats:
        """Where points `(..., 2)` of a map lie. Longitudes go the short way from the image."""
        own = self.georeference
        points = reproject(points, crs, own.crs)
        return own.to_pixels(unwrapped(points, own.to_map(self.middle), own.crs))

    def measure(self, boxes: Floats) -> OnGround:
        """Where boxes lie on the Earth, and their true sizes."""
        ground = self.georeference.measure(boxes)
        if self.georeference.crs is None and self.stated_gsd:
            length, width = boxes[:, 2:4].T * self.stated_gsd
            return ground._replace(length_m=length, width_m=width)
        return ground

    def for_people(self) -> Raster:
        """The same image in colour or grey, whatever bands a model takes."""
        roles = self.roles
        if not self.wanted[0].isdigit() and self.bands:
            return replace(self, wanted=RGB)
        if set(RGB) <= set(roles) or len(roles) - roles.count("alpha") in (1, 3):
            return (
                self
                if (self.wanted, self.bands) == (RGB, None)
                else replace(self, wanted=RGB, bands=None)
            )
        return replace(self, wanted=RGB, bands=[1, 2, 3] if len(roles) > 3 else [1])

    def _sample_windows(self, grid: int) -> list[Window]:
        """Spread evenly, and the same however the file is laid out."""

        def spans(length: int) -> list[tuple[int, int]]:
            if length <= grid * _SAMPLE_SIDE:
                return [(0, length)]
            starts = (np.arange(grid) + 0.5) / grid * length - _SAMPLE_SIDE / 2
            return [(int(start), _SAMPLE_SIDE) for start in starts]

        return [Window(x, y, w, h) for y, h in spans(self.height) for x, w in spans(self.width)]

    @cached_property
    def roles(self) -> tuple[str, ...]:
        """What each band is. A near-infrared band is often tagged as alpha, and is not."""
        roles = self.header.roles
        if "alpha" not in roles:
            return roles
        with decoder(self.source, self.header) as image:
            band = [roles.index("alpha") + 1]
            alpha = np.concatenate(
                [image.read(band, w).ravel() for w in self._sample_windows(_SAMPLE_GRID // 2)]
            )
        lit = alpha[alpha > 0]  # water is often zero in the infrared too, so zeros say nothing
        if len(lit) and (lit == lit.max()).mean() > 0.8:
            return roles
        return tuple("" if role == "alpha" else role for role in roles)

    @cached_property
    def chosen(self) -> list[int]:
        return choose_bands(self.name or "The array", self.roles, self.wanted, self.bands)

    def _raw(self, image: Decoder, window: Window) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The chosen bands' values, and where they are no data if anywhere."""
        header, values = self.header, image.read(self.chosen, window)
        planes, voids = np.moveaxis(values, -1, 0), []
        if header.nodata is not None:
            voids.append(np.logical_and.reduce([plane == header.nodata for plane in planes]))
        if header.masked:
            voids.append(image.mask(window))
        if "alpha" in self.roles and (alpha := self.roles.index("alpha") + 1) not in self.chosen:
            voids.append(image.read([alpha], window)[..., 0] == 0)
        if header.palette is not None:
            colours = header.palette.take(planes[0], axis=0, mode="clip")
            values, voids = colours[..., :3], [*voids, colours[..., 3] == 0]
        elif header.dtype != "uint8":
            # Margins that nobody declared: NaN, or a number that is a marker and no value
            suspect = (planes[0] <= 0) | (planes[0] >= _MARKERS[-2])
            suspect[suspect] = np.isin(values[suspect], _MARKERS).all(1)
            voids.append(suspect)
            if values.dtype.kind == "f" or values.itemsize > 2:
                voids += [~(np.abs(plane, dtype=np.float32) < 2e9) for plane in planes]
        return values, np.logical_or.reduce(voids) if voids else None

    def _valid(self, image: Decoder, windows: list[Window]) -> NDArray[Any]:
        raws = (self._raw(image, window) for window in windows)
        return np.concatenate([values[~void] for values, void in raws if void is not None])

    def _windows_with_data(self, image: Decoder) -> list[Window]:
        """For a scene that is nearly all margin: where a thinned copy is not that margin."""
        step = -(-max(self.width, self.height) // _THINNED_SIDE)
        thinned = np.nan_to_num(image.thinned(self.chosen[0], step))
        found = np.argwhere(thinned != np.median(thinned[::8, ::8])) * step
        places = found[:: len(found) // _SAMPLE_GRID**2 + 1].tolist() or [[0, 0]]
        side = _SAMPLE_SIDE
        return [
            Window(x, y, min(side, self.width - x), min(side, self.height - y)) for y, x in places
        ]

    @cached_property
    def stretch(self) -> Stretch | None:
        """None for 8-bit images, which someone has already made fit to look at."""
        if len(self.chosen) and (self.header.dtype == "uint8" or self.header.palette is not None):
            return None
        with decoder(self.source, self.header) as image:
            samples = self._valid(image, self._sample_windows(_SAMPLE_GRID))
            if len(samples) < _ENOUGH_SAMPLES < self.width * self.height:
                samples = self._valid(image, self._windows_with_data(image))
        stated = self.header.decibels and self.values == "auto"
        return Stretch.measure(samples, "decibels" if stated else self.values)

    @cached_property
    def limits(self) -> tuple[Pixels, Pixels] | None:
        """Each chosen band's lowest and highest byte under `clip_sigmas`."""
        if self.clip_sigmas is None:
            return None
        self.stretch  # noqa: B018 - measured first, so that the image is not open twice
        with decoder(self.source, self.header) as image:
            parts = [self._stretched(image, x) for x in self._sample_windows(_SAMPLE_GRID)]
        samples = np.concatenate(
            [np.vstack(list(x)) if void is None else x[~void] for x, void in parts]
        )
        if not len(samples):
            return None
        reach = self.clip_sigmas * samples.std(0) * [[-1], [1]]
        low, high = (samples.mean(0) + reach).round().clip(0, 255).astype(np.uint8)
        return low, high

    def _stretched(self, image: Decoder, window: Window) -> tuple[Pixels, NDArray[np.bool_] | None]:
        pixels, void = self._raw(image, window)
        if self.stretch is not None:
            planes = np.moveaxis(pixels, -1, 0)
            pixels = np.dstack([self.stretch.apply(x, i) for i, x in enumerate(planes)])
        return pixels, void

    def _as_bytes(self, image: Decoder, window: Window) -> Pixels:
        pixels, void = self._stretched(image, window)
        if self.limits is not None:
            pixels = pixels.clip(*self.limits)
        if void is not None and void.any():
            # Scattered pixels that equal the marker are dark water or glint, and stay as they are.
            solid = cv2.morphologyEx(void.view(np.uint8), cv2.MORPH_OPEN, _SPECKLE).view(bool)
            pixels = np.where(solid[..., None], np.uint8(BLANK), pixels)
        if pixels.shape[2] == len(self.wanted):
            return pixels
        change = cv2.COLOR_GRAY2RGB if len(self.wanted) == 3 else cv2.COLOR_RGB2GRAY
        return np.atleast_3d(cv2.cvtColor(pixels, change))

    def _from_shrunk_jpeg(self, window: Window, scale: float) -> Pixels | None:
        """The window, if the JPEG decoder can do some of its shrinking, which halves the work."""
        header, shrink = self.header, 2 ** min(3, halvings(scale))
        # A turned image would have its odd last row first, and so lie half a pixel off.
        plain = header.whole_jpeg and header.nodata is None and not header.turned
        if (
            shrink == 1
            or not plain
            or self.clip_sigmas
            or window.left % shrink
            or window.top % shrink
        ):
            return None
        assert not isinstance(self.source, np.ndarray)
        small = Raster(decode_jpeg(self.source, header, shrink), "", self.wanted, self.chosen)
        pixels = small.read(Window(*(-(-n // shrink) for n in window)), scale * shrink)
        return fitted(pixels, *(max(1, round(n * scale)) for n in window[2:]))

    def strips(self, window: Window | None = None, scale: float = 1.0) -> Generator[Pixels]:
        """A window's pixels from the top down, a few megabytes at a time."""
        left, top, width, height = window = window or self.whole
        if (pixels := self._from_shrunk_jpeg(window, exact_scale(scale))) is not None:
            yield pixels
            return
        unit = strip_unit(scale)
        rows = unit * max(1, _VALUES_AT_ONCE // (unit * width * len(self.chosen)))
        self.stretch, self.limits  # noqa: B018 - measured first, so that it is not open twice
        with decoder(self.source, self.header) as image:
            for start in range(0, height, rows):
                strip = Window(left, top + start, width, min(rows, height - start))
                yield resample(self._as_bytes(image, strip), scale)

    def read(self, window: Window | None = None, scale: float = 1.0) -> Pixels:
        """`(H, W, bands)` bytes of a window, or of everything, at `exact_scale(scale)`."""
        strips = list(self.strips(window, scale))
        return strips[0] if len(strips) == 1 else np.concatenate(strips)
