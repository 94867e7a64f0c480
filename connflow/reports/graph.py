"""A picture of the workflow graph: a box for each step, whatever the number of runs. It needs no Graphviz."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

_WIDTH, _HEIGHT, _ACROSS, _DOWN, _MARGIN = 210, 62, 260, 78, 16
_FILLS = {"run": "#dbe9f8", "participant": "#dcf0dc", "group": "#fbe3d4"}
_LINE = "#555b66"


class Box(NamedTuple):
    key: Hashable
    title: str
    detail: str
    level: str
    count_of_tasks: int
    """Zero for a step that is left to another command."""
    sources: Sequence[Hashable]


def graph_svg(boxes: Sequence[Box]) -> bytes:
    """Each box comes after its sources. Data flow from left to right."""
    places = _layout(boxes)
    width, height = (max(place[axis] for place in places.values()) for axis in (0, 1))
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", style="font: 12px sans-serif; background: white")
    svg.attrib |= {"width": str(width + _WIDTH + _MARGIN), "height": str(height + _HEIGHT + _MARGIN)}
    for box in boxes:
        x, y = places[box.key]
        end = y + _HEIGHT // 2
        for source in box.sources:
            left, start = places[source][0] + _WIDTH, places[source][1] + _HEIGHT // 2
            _add(
                svg,
                "path",
                d=f"M{left} {start}C{left + 26} {start} {left + 16} {end} {left + 42} {end}H{x}",
                fill="none",
                stroke=_LINE,
            )
            _add(svg, "path", d=f"M{x} {end}l-8 -4v8z", fill=_LINE)
    for box in boxes:
        x, y = places[box.key]
        look = {"fill": _FILLS[box.level]} if box.count_of_tasks else {"fill": "white", "stroke-dasharray": "4 3"}
        _add(svg, "rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6, stroke=_LINE, **look)
        tasks = f"x {box.count_of_tasks:,}" if box.count_of_tasks else "not run here"
        for row, text in enumerate((box.title, box.detail, f"{box.level} level, {tasks}")):
            line = _add(svg, "text", x=x + 8, y=y + 19 + 17 * row, style="" if row else "font-weight: bold")
            limit = 30 if row else 22
            line.text = text if len(text) <= limit else f"{text[: limit - 12]}…{text[-11:]}"
            _add(line, "title").text = text
    return tostring(svg, encoding="utf-8")


def _add(parent: Element, tag: str, **attributes: Any) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def _layout(boxes: Sequence[Box]) -> dict[Hashable, tuple[int, int]]:
    """As a tree, in which a box hangs from the last of its sources."""
    children: dict[Hashable, list[Hashable]] = defaultdict(list)
    depths: dict[Hashable, int] = {None: -1}
    for box in boxes:
        parent = max(box.sources, key=depths.__getitem__, default=None)
        children[parent].append(box.key)
        depths[box.key] = depths[parent] + 1
    places = {}

    def place(key: Hashable, row: int) -> int:
        """Returns the first row below the box and all that hangs from it."""
        places[key] = _MARGIN + depths[key] * _ACROSS, _MARGIN + row * _DOWN
        below = row
        for child in children[key]:
            below = place(child, below)
        return max(below, row + 1)

    place(None, 0)
    del places[None]
    return places
