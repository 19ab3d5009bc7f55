from pathlib import Path

import aslant
from aslant.cli.options import Output, print_table


def demo(*, output: Output = Path("aslant-demo")) -> None:
    """Render a synthetic scene, and find its objects with the bundled aerial model.

    Args:
        output: The folder for the scene, its map layer, a picture and the review page.
    """
    from aslant.imagery.sources import PREVIEW_SUFFIX
    from aslant.synthetic import write_scene

    scene, layer, page = (output / f"synthetic{end}" for end in (".tif", ".gpkg", ".html"))
    write_scene(scene)
    summary = aslant.predict(scene, output=layer, preview=output)
    aslant.predict(scene, output=page)
    print("Found in a synthetic scene, which says nothing about real imagery:")
    print_table(x for x in summary.counts.items() if x[1])
    print(f"\nMap layer    {layer}\nPicture      {scene}{PREVIEW_SUFFIX}\nReview page  {page}")
