"""What a report is made of, and how a figure gets into a page."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

DPI = 130
BLUE, RED, GREY = "#2f6fb0", "#c8402f", "#8a8f98"
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a region may be called $x$
    "text.usetex": False,
    "image.interpolation": "nearest",
    "figure.facecolor": "white",
}


@dataclass
class Panel:
    """A figure, a table, or just a sentence that says why there is neither."""

    title: str = ""
    caption: str = ""
    image: str = ""
    width: int = 0
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    tone: str = ""
    """For a sentence: "finding", "excluded" or "failed"."""


@dataclass
class Section:
    title: str
    panels: list[Panel]


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(width: float, height: float, *, fit: bool = False) -> Figure:
    """In inches. `fit` lays the figure out around its labels, which is slow."""
    figure = Figure(figsize=(width, height), dpi=DPI, layout="constrained" if fit else None)
    FigureCanvasAgg(figure)
    return figure


def _embed(panel: Panel, figure: Any) -> None:
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB").save(buffer, "png", compress_level=2)
    panel.image, panel.width = base64.b64encode(buffer.getvalue()).decode(), round(figure.get_figwidth() * 100)


@contextmanager
def drawing(panel: Panel, width: float, height: float, *, fit: bool = False) -> Iterator[Figure]:
    """A new figure that becomes the panel's image."""
    with styled():
        figure = new_figure(width, height, fit=fit)
        yield figure
        figure.canvas.draw()
    _embed(panel, figure)


class Frame:
    """Axes and labels that are drawn once and filled many times: text is most of what a figure costs."""

    def __init__(self, figure: Any, axes: list[Any]) -> None:
        self._figure, self._axes = figure, axes
        for each in axes:
            each.set_autoscale_on(False)
        figure.canvas.draw()
        self._background = figure.canvas.copy_from_bbox(figure.bbox)

    @contextmanager
    def filling(self, panel: Panel) -> Iterator[list[Any]]:
        """What is added to the axes goes into the panel's image, and is then taken out again."""
        fixed = {artist for axes in self._axes for artist in axes.get_children()}
        self._figure.canvas.restore_region(self._background)
        with styled():
            try:
                yield self._axes
            finally:
                for axes in self._axes:
                    for artist in [artist for artist in axes.get_children() if artist not in fixed]:
                        axes.draw_artist(artist)
                        artist.remove()
        _embed(panel, self._figure)


def rounded_up(value: float) -> float:
    """The next round number, so that similar data share a scale, and a frame."""
    unit = 10.0 ** np.floor(np.log10(value))
    return float(f"{next(step for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * unit >= value) * unit:.2g}")


def box(figure: Figure, left: float, bottom: float, width: float, height: float) -> Any:
    """Axes placed in inches."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def shortened(text: object, limit: int = 26) -> str:
    """Long names differ at their ends as often as at their starts, so the middle goes."""
    text = str(text)
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"


def table_panel(title: str, table: pd.DataFrame, caption: str = "") -> Panel:
    rows = [[_cell(value) for value in row] for row in table.astype(object).itertuples(index=False)]
    return Panel(title, caption, header=[str(name) for name in table.columns], rows=rows)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "n/a"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
