"""XML from outside, parsed within limits and with no entities."""

import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from hpcnode.formats.files import decode_text
from hpcnode.model.errors import BadInput

MOST_ELEMENTS = 1_000_000
MOST_ATTRIBUTES = 500
DEEPEST = 32

_ATTRIBUTE = r"""\s++[^\s=<>]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+')"""
_CROWDED_TAG = rf"<[^\s<>]++(?:{_ATTRIBUTE}){{{MOST_ATTRIBUTES + 1}}}"

# Named here, because looking up whatever a file declares could load any codec.
LEGACY_ENCODINGS = (
    *(f"windows-{number}" for number in range(1250, 1259)),
    *(f"iso-8859-{number}" for number in (*range(1, 10), 15)),
    *("latin1", "latin-1", "shift_jis", "gb2312", "gbk", "big5"),
)


class _BoundedBuilder(TreeBuilder):
    depth = 0

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self.depth += 1
        if self.depth > DEEPEST:
            raise OverflowError
        return super().start(tag, attrs)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag)


def parse_xml(data: bytes, label: str) -> Element:
    parser = DefusedXMLParser(target=_BoundedBuilder(), forbid_dtd=True)
    text = _decode(data, label)
    body = text.lstrip()
    if body.count("<") - body.count("</") > MOST_ELEMENTS or re.search(_CROWDED_TAG, body):
        raise BadInput(
            f"{label} has more than {MOST_ELEMENTS:,} elements, "
            f"or one with more than {MOST_ATTRIBUTES} attributes.",
            "Check that it is the right file.",
        )
    try:
        parser.feed(body)
        root: Element = parser.close()
    except DefusedXmlException:
        raise BadInput(
            f"{label} has a DOCTYPE or declares entities, which is not allowed.",
            "Remove the DOCTYPE and write the values out.",
        ) from None
    except OverflowError:
        raise BadInput(
            f"{label} nests its elements over {DEEPEST} deep.",
            "Check that it is the right file.",
        ) from None
    except ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(body))
        raise BadInput(
            f"{label}, line {line}: the XML is broken: {str(error).rpartition(': line')[0]}.",
            "Close every element and quote, and write & as &amp; and < as &lt; in values.",
        ) from None
    return root


def _decode(data: bytes, label: str) -> str:
    """The bytes outrank the declaration, which editors leave as it was when they convert a file."""
    try:
        return decode_text(data, label)
    except BadInput:
        pattern = (
            rb"(?i)\s*<\?xml[^>]*encoding=[\"'](%s)[\"']" % "|".join(LEGACY_ENCODINGS).encode()
        )
        if declared := re.match(pattern, data[:200]):
            try:
                return data.decode(declared[1].decode())
            except UnicodeDecodeError:
                pass
        raise


def name_of(element: Element) -> str:
    """An element's name without its namespace."""
    return element.tag.rpartition("}")[2]


def namespace_of(element: Element) -> str:
    return element.tag.rpartition("}")[0].removeprefix("{")


def children(element: Element, *path: str) -> list[Element]:
    """The elements that `path` leads to, in any namespace and letter case."""
    found = [element]
    for name in map(str.lower, path):
        found = [child for parent in found for child in parent if name_of(child).lower() == name]
    return found


def attributes_of(element: Element) -> dict[str, str]:
    """The attributes in no namespace, by lower-case name. A later one wins, and stands later."""
    found: dict[str, str] = {}
    for name, value in element.attrib.items():
        if not name.startswith("{"):
            found.pop(name.lower(), None)
            found[name.lower()] = value
    return found
