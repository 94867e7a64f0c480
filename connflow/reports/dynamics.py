"""Figures of one run's dynamics: its windows, states, metastates, and states by label."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from connflow.errors import counted
from connflow.io.records import Record
from connflow.labeled import Array
from connflow.methods.dynamics.series import present_windows, window_times
from connflow.reports.canvas import Frame, Panel, box, new_figure, rounded_up, styled, table_panel
from connflow.reports.matrices import DIVERGING, matrix_panel
from connflow.reports.measures import run_panels

_MOST_EDGES = 200


def state_colours(count: int) -> list[Any]:
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return [palette(state % palette.N) for state in range(count)]


@lru_cache(maxsize=32)
def _time_frame(end: float, height: float, rows: tuple[str, ...], title: str, limit: float | None, unit: str) -> Frame:
    """Rows against time, with a colour bar if there is a `limit`."""
    with styled():
        figure = new_figure(10, height + 0.55)
        axes = box(figure, 0.75, 0.45, 8.4, height)
        axes.set(xlim=(0, end), ylim=(max(len(rows), 1) - 0.5, -0.5), xlabel="Time (s)", ylabel=title)
        axes.set_yticks(range(len(rows)), rows)
        if limit:
            scale = ScalarMappable(Normalize(-limit, limit), DIVERGING)
            figure.colorbar(scale, cax=box(figure, 9.25, 0.45, 0.1, height), label=unit)
        return Frame(figure, [axes])


def _over_time(
    panel: Panel, values: Array, times: Array, step: float, frame: Frame, limit: float, n_rows: int = 1
) -> None:
    extent = times[0] - step / 2, times[-1] + step / 2, n_rows - 0.5, -0.5
    with frame.filling(panel) as (axes,):
        axes.imshow(values.T, cmap=DIVERGING, vmin=-limit, vmax=limit, aspect="auto", extent=extent)


def _end(times: Array) -> float:
    """Of the run, in round figures, so that runs share a frame."""
    return float(10 * np.ceil((times[0] + times[-1]) / 10))


def window_panels(record: Record, root: Path) -> list[Panel]:
    (spread,), (windows,) = record.load(root), record.load(root, "windows")
    about, times, present = windows.metadata, window_times(windows.metadata), present_windows(windows.metadata)
    edges = np.flatnonzero(np.isfinite(windows.values[present.argmax()]))
    values = windows.values[:, edges[:: -(-len(edges) // _MOST_EDGES)]]
    values = values[:, np.argsort(-values[present].mean(axis=0))]
    limit, unit = rounded_up(np.quantile(np.abs(values[present]), 0.99) or 1), about["RelationshipMeasure"]
    panel = Panel(
        record.step,
        f"{counted(len(times), 'window')}, {about['WindowStep']:g} s apart, of which {np.sum(~present)} are missing "
        f"(grey). {values.shape[1]} of the {len(edges):,} edges are shown, the strongest on top.",
    )
    unit = "Fisher z" if about["Scale"] == "fisher_z" else unit
    _over_time(
        panel, values, times, about["WindowStep"], _time_frame(_end(times), 1.8, (), "Edges", limit, unit), limit
    )
    notes = " ".join(spread.metadata["Notes"])
    return [panel, matrix_panel(f"Variability of {record.step}", notes, spread, spread.metadata["RelationshipMeasure"])]


def sequence_panels(record: Record, root: Path) -> list[Panel]:
    (measures,), (sequence,) = record.load(root), record.load(root, "sequence")
    count, step = sequence.metadata["NumberOfStates"], sequence.metadata["WindowStep"]
    times, states, numbers = sequence["time"], sequence["state"], tuple(str(state + 1) for state in range(count))
    picture, changes = np.zeros((count, len(times), 4)), measures.metadata["NumberOfTransitions"]
    picture[:, np.isnan(states)] = DIVERGING.get_bad()
    for state, colour in enumerate(state_colours(count)):
        picture[state, states == state + 1] = colour
    panel = Panel(
        record.step,
        "The state at the middle of each window; grey is missing. "
        f"{counted(changes, 'transition')}, or {measures['transitions_per_minute']:.2f} a minute.",
    )
    with _time_frame(_end(times), 0.2 + 0.16 * count, numbers, "State", None, "").filling(panel) as (axes,):
        axes.imshow(picture, aspect="auto", extent=(times[0] - step / 2, times[-1] + step / 2, count - 0.5, -0.5))
    table = {"State": numbers, "Fraction": measures.values[:count], "Dwell (s)": measures.values[count : 2 * count]}
    return [panel, table_panel("", pd.DataFrame(table))]


def level_panels(record: Record, root: Path) -> list[Panel]:
    (levels,) = record.load(root, "levels")
    count, times = levels.shape[1] // 2, levels["time"]
    panel = Panel(record.step, "Each column is a window's metastate; grey is missing.")
    numbers = tuple(str(pattern + 1) for pattern in range(count))
    frame = _time_frame(_end(times), 0.2 + 0.16 * count, numbers, "Pattern", 4, "Level")
    _over_time(panel, levels.values[:, 1 : count + 1], times, levels.metadata["WindowStep"], frame, 4, count)
    return [panel, *run_panels(record, root)]


def occupancy_panels(record: Record, root: Path) -> list[Panel]:
    (occupancy,) = record.load(root)
    table = occupancy.to_frame().assign(seconds=occupancy.metadata["SecondsByLabel"].values())
    caption = " ".join(["The share of each label's time in each state.", *occupancy.metadata["Notes"]])
    return [table_panel(record.step, table.rename_axis("label").reset_index(), caption)]
