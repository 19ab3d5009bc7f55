"""The review page in headless Chromium, drawn in software at 1280x720"""

import shutil
import time
from functools import partial

from playwright.sync_api import sync_playwright

import aslant
from aslant.imagery.raster import Raster
from benchmarks.growth import objects, scene
from benchmarks.measuring import header, row, seconds

NEEDS = ()
# Reading a pixel back waits until the canvas has really been painted.
DRAWN = "new Promise(done => requestAnimationFrame(() => done(pen.getImageData(0, 0, 1, 1).width)))"
ACTIONS = {
    "Move": "view.x += 1; redraw()",
    "Filter": "filter()",
    "Point": "describe(-99, -99)",
}


def run(setting):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        print("Not run: it needs Chromium on the PATH.")
        return
    header("Objects", "MB", "Open, ms", *(f"{x}, ms" for x in ACTIONS), "Slowest zoom, ms")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()

        def milliseconds(script):
            return 1e3 * seconds(partial(tab.evaluate, f"() => {{ {script}; return {DRAWN} }}"))

        for times in (1, 10):
            image, page = scene(setting.work, times, "a.tif"), setting.work / "review.html"
            aslant.write(found := objects(20_000 * times, image, Raster(image).width, 0), page)
            start = time.perf_counter()
            tab.goto(page.as_uri())
            tab.evaluate(DRAWN)
            cells = [1e3 * (time.perf_counter() - start), *map(milliseconds, ACTIONS.values())]
            zooms = (f"fit(); zoomAt(500, 360, {2 ** (i / 2)})" for i in range(1, 9))
            cells.append(max(map(milliseconds, zooms)))
            size = page.stat().st_size / 1e6
            row(f"{len(found):,}", f"{size:.0f}", *(f"{x:.0f}" for x in cells))
