import json

import aslant
from aslant.cli.options import Json, print_table

_PARTS = ("backbone", "refiner", "neck", "head")


def info(model: str | None = None, /, *, as_json: Json = False) -> None:
    """Describe a model, or list the bundled models and the presets.

    Args:
        model: A bundled model, a preset, a run folder, an .onnx file or a .safetensors file.
    """
    if model is None:
        from aslant.presets import BUNDLED, DEFAULT_PRESET, PRESETS
        from aslant.training.recipe import resolve

        designs = {name: resolve(settings)[0] for name, settings in PRESETS.items()}
        facts = {name: {p: getattr(a, p) for p in _PARTS} for name, a in designs.items()}
        rows = [["preset", *_PARTS], *([name, *parts.values()] for name, parts in facts.items())]
        swift = facts[DEFAULT_PRESET]
        facts = {name: swift | {"trained": about} for name, about in BUNDLED.items()} | facts
        if not as_json:
            print_table([("trained", "finds"), *BUNDLED.items()], text_columns=2)
            print()
    else:
        facts = aslant.info(model)
        shown = {**facts, "architecture": [facts["architecture"][part] for part in _PARTS]}
        rows = [
            [key, ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]
            for key, value in shown.items()
        ]
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print_table(rows, text_columns=len(rows[0]))
