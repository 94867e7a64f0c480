"""Figures of region x region matrices and of edges on a brain."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from connflow.labeled import Array, LabeledArray
from connflow.reports.canvas import Frame, Panel, box, drawing, new_figure, rounded_up, shortened, styled

#: Positions along an axis of regions, each with its label.
Ticks = tuple[tuple[float, str], ...]
_ALL_NAMES = 28
_MOST_EDGES = 100
DIVERGING = colormaps["RdBu_r"].with_extremes(bad="#bdbdbd")
_SEQUENTIAL = colormaps["Reds"].with_extremes(bad="#bdbdbd")
_NEVER_NEGATIVE = ("F", "mutual information", "coherence", "wavelet coherence")


def regions_of(array: LabeledArray, names: pd.Index) -> pd.DataFrame:
    """What the array's metadata says of these regions, in their order."""
    known = pd.DataFrame(array.metadata.get("Regions", {"name": []}))
    return known.set_index("name").reindex(names)


def network_order(regions: pd.DataFrame) -> tuple[Array, pd.Series | None]:
    """The order that brings each network together, and the sizes of the networks if there are any."""
    if "network" not in regions or regions["network"].nunique() < 2:
        return np.arange(len(regions)), None
    codes, names = pd.factorize(regions["network"].fillna("unassigned"))
    return np.argsort(codes, kind="stable"), pd.Series(np.bincount(codes), names)


def region_ticks(regions: pd.DataFrame, most: int) -> Ticks:
    """Every name if that stays legible; otherwise the networks, or failing those every so many names."""
    order, sizes = network_order(regions)
    if len(regions) <= most or sizes is None:
        step = 1 if len(regions) <= most else -(-len(regions) // most)
        return tuple((at, shortened(regions.index[order[at]])) for at in range(0, len(regions), step))
    middles = (sizes.cumsum() - sizes / 2 - 0.5).to_numpy()
    shown: list[int] = []
    for at in np.argsort(-sizes.to_numpy(), kind="stable"):
        if all(abs(middles[at] - middles[other]) >= len(regions) / most for other in shown):
            shown.append(at)
    return tuple((middles[at], shortened(sizes.index[at])) for at in shown)


def label_margin(ticks: Ticks) -> float:
    """In inches."""
    return 0.25 + 0.056 * max(len(label) for _, label in ticks)


def _shown(matrices: tuple[LabeledArray, ...]) -> Array:
    shown = [
        matrix.values[~np.eye(len(matrix.values), dtype=bool) | ("DiagonalMeasure" in matrix.metadata)]
        for matrix in matrices
    ]
    values = np.abs(np.concatenate(shown))
    return values[np.isfinite(values) & (values > 0)]


def colour_limit(*matrices: LabeledArray) -> float:
    return rounded_up(np.quantile(values, 0.99)) if len(values := _shown(matrices)) else 1.0


def colour_floor(limit: float, *matrices: LabeledArray) -> float | None:
    """Where the scale of standard deviations starts: they all lie far from 0. None for other measures."""
    if not matrices[0].metadata.get("RelationshipMeasure", "").startswith("SD of") or not len(_shown(matrices)):
        return None
    return limit / 10 * min(int(10 * np.quantile(_shown(matrices), 0.01) / limit), 9)


def _colours(limit: float, floor: float | None, unit: str) -> tuple[Normalize, Any]:
    if floor is None and unit not in _NEVER_NEGATIVE:
        return Normalize(-limit, limit), DIVERGING
    return Normalize(floor or 0, limit), _SEQUENTIAL


@lru_cache(maxsize=16)
def _matrix_frame(size: int, ticks: Ticks, limit: float, floor: float | None, unit: str) -> Frame:
    margin, (positions, labels) = label_margin(ticks), zip(*ticks, strict=True)
    side = min(4.45 - margin, 3.7)  # two figures must fit side by side
    with styled():
        figure = new_figure(margin + side + 0.95, margin + side + 0.05)
        axes = box(figure, margin, margin, side, side)
        axes.set_xticks(positions, labels, rotation=90, fontsize=6.5)
        axes.set_yticks(positions, labels, fontsize=6.5)
        axes.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5))
        axes.spines[:].set_visible(True)
        scale = ScalarMappable(*_colours(limit, floor, unit))
        bar = box(figure, margin + side + 0.08, margin + side / 6, 0.1, side / 1.5)
        figure.colorbar(scale, cax=bar, label=unit)
        bar.yaxis.set_offset_position("left")  # or the matrix would cover a factor such as 1e-7
        return Frame(figure, [axes])


def matrix_panel(
    title: str,
    caption: str,
    matrix: LabeledArray,
    unit: str,
    *,
    limit: float | None = None,
    floor: float | None = None,
    marked: Array | None = None,
) -> Panel:
    """Given `marked`, a Boolean matrix, only its entries are shown above the diagonal."""
    regions = regions_of(matrix, matrix.columns)
    order, sizes = network_order(regions)
    values, limit = matrix.values[np.ix_(order, order)].astype(float), limit or colour_limit(matrix)
    floor = colour_floor(limit, matrix) if floor is None else floor
    if not (diagonal := matrix.metadata.get("DiagonalMeasure")):
        np.fill_diagonal(values, np.nan)
    rows = columns = np.empty(0, int)
    if marked is not None:
        marked = marked[np.ix_(order, order)]
        rows, columns = np.nonzero(np.triu(marked))
        values[np.triu(~marked & np.isfinite(values), 1)] = 0
    ordering = "ordered by network" if sizes is not None else "in their given order, as no networks were given"
    layout = f"On the diagonal: {diagonal} within each network" if diagonal else f"Regions are {ordering}"
    panel = Panel(title, f"{caption} {layout}; grey is n/a.".strip())
    with _matrix_frame(len(values), region_ticks(regions, _ALL_NAMES), limit, floor, unit).filling(panel) as (axes,):
        norm, colours = _colours(limit, floor, unit)
        axes.imshow(values, cmap=colours, norm=norm, aspect="auto")
        if sizes is not None:
            ends = sizes.cumsum().to_numpy()[:-1] - 0.5
            for lines in (axes.hlines, axes.vlines):
                lines(ends, -0.5, len(values) - 0.5, colors="black", linewidths=0.5)
        if 0 < len(rows) <= _MOST_EDGES and len(values) > _ALL_NAMES:  # or a lone small square is missed
            axes.scatter(columns, rows, s=36, facecolors="none", edgecolors="black", linewidths=0.6)
    return panel


def brain_panel(title: str, caption: str, matrix: LabeledArray, unit: str) -> Panel:
    """The finite entries of `matrix` as edges on a glass brain."""
    regions = regions_of(matrix, matrix.columns)
    if "x" not in regions:
        return Panel(title, "Left out: the regions have no coordinates. Give x, y and z with --regions.")
    space = matrix.metadata.get("Space") or "MNI"
    if not space.upper().startswith("MNI"):
        return Panel(title, f"Left out: the brain outline is in MNI space, and the regions are in {space}.")
    from nilearn.plotting import plot_connectome

    centres = regions[["x", "y", "z"]].to_numpy(float)
    placed = np.isfinite(centres).all(axis=1)
    if not placed.any():
        return Panel(title, "Left out: no region has coordinates.")
    weights = np.nan_to_num(matrix.values[np.ix_(placed, placed)])
    strengths = np.sort(np.abs(weights[np.triu_indices(len(weights), 1)]))[::-1]
    if np.count_nonzero(strengths) > _MOST_EDGES:
        weights[np.abs(weights) < strengths[_MOST_EDGES - 1]] = 0
        caption += f" Only the {_MOST_EDGES} strongest are drawn."
    degree = np.count_nonzero(weights, axis=0)
    limit: Any = np.abs(weights).max() or 1
    panel = Panel(title, f"{caption} Colour is {unit}; larger nodes have more edges.")
    with drawing(panel, 10, 3) as figure:
        plot_connectome(
            weights,
            centres[placed],
            node_color=np.where(degree > 0, "#222222", "#c4c4c4").tolist(),
            node_size=4 + 10 * np.sqrt(degree),
            edge_cmap="RdBu_r",
            edge_vmin=-limit,
            edge_vmax=limit,
            edge_kwargs={"linewidth": 1.8},
            display_mode="lyrz",
            colorbar=bool(degree.any()),
            figure=figure,
            axes=box(figure, 0.05, 0.1, 9.7, 2.8),
        )
    return panel
