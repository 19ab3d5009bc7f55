import json
import tempfile
from collections import Counter
from pathlib import Path

import aslant
from aslant.cli.options import READING, Json, Reading, print_table

_SHOWN_OF_A_KIND = 10
_BAR = 30
_COUNTS = ("format", "images", "objects", "difficult", "empty_label_files", "without_label_file")
_DISTRIBUTIONS = {"classes": "class", "length": "length in pixels", "aspect": "aspect ratio"}


def check(
    data: Path, /, *, sheet: Path | None = None, as_json: Json = False, reading: Reading = READING
) -> None:
    """Count what a data set holds, draw some of it, and list its problems.

    Args:
        data: A data set's folder, its data.yaml, or a label file.
        sheet: Where to write the contact sheet. By default, a temporary folder.
    """
    sheet = sheet or Path(tempfile.mkdtemp(prefix="aslant-"), "contact-sheet.jpg")
    facts = aslant.check(data, sheet=sheet, **reading.keywords())
    if as_json:
        print(json.dumps({**facts, "sheet": str(sheet)}, indent=2))
        return
    print_table((key.replace("_", " "), facts[key]) for key in _COUNTS)
    if facts["splits"]:
        print()
        rows = ((name, x["images"], x["objects"]) for name, x in facts["splits"].items())
        print_table([("split", "images", "objects"), *rows])
    for key, title in _DISTRIBUTIONS.items():
        most = max([1, *facts[key].values()])
        bars = ((k, n, ("#" * round(_BAR * n / most)).ljust(_BAR)) for k, n in facts[key].items())
        print()
        print_table([(title, "objects", ""), *bars])
    print(f"\nContact sheet: {sheet}\n\nProblems: {len(facts['problems']) or 'none'}")
    seen: Counter[str] = Counter()
    for problem in facts["problems"]:
        seen[problem["kind"]] += 1
        if seen[problem["kind"]] <= _SHOWN_OF_A_KIND:
            print(f"  {problem['kind']}: {problem['message']}")
    for kind, count in seen.items():
        if count > _SHOWN_OF_A_KIND:
            print(f"  {kind}: {count - _SHOWN_OF_A_KIND} more, which --json lists")
