"""XML and JSON files from anyone, parsed safely, with errors that name the line."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import msgspec
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from aslant.errors import AslantError
from aslant.files import check_text, read_text

_DEEPEST = 100
_LINE = "aslant-line"


class _Builder(TreeBuilder):
    """Notes each element's line, and refuses absurd nesting."""

    expat: Any
    depth = skipped = 0

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self.depth += 1
        if self.depth > _DEEPEST:
            raise ParseError(f"more than {_DEEPEST} levels of nesting")
        return super().start(tag, {**attrs, _LINE: self.expat.CurrentLineNumber + self.skipped})

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag)


def read_xml(path: Path) -> Element:
    check_text(path)
    raw = path.read_bytes()
    content = raw.lstrip()  # XML allows nothing before its declaration, but editors leave it
    builder = _Builder()
    builder.skipped = raw.count(b"\n", 0, len(raw) - len(content))
    parser = DefusedXMLParser(target=builder)
    builder.expat = parser.parser
    try:
        parser.feed(content)
        root: Element = parser.close()
    except DefusedXmlException:
        raise AslantError(f"{path} declares XML entities, which are unsafe. Remove them.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise AslantError(f"{path} is not well-formed XML: {error}.") from None
    return root


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE])


def read_json[T](path: Path, kind: type[T]) -> T:
    """A file's content as a msgspec type. Fields that the type does not have are passed over."""
    text = read_text(path)
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise AslantError(f"{path}: {str(error).replace('`', '')}.") from None
    except msgspec.DecodeError as error:
        at = re.search(r"byte (\d+)", str(error))
        line = text.encode()[: int(at[1]) if at else None].count(b"\n") + 1
        raise AslantError(f"{path}, line {line}: {error}.") from None
    except RecursionError:
        raise AslantError(f"{path} is nested too deeply to be a label file.") from None
