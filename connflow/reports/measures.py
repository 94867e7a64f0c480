"""Named measures of runs: as a table for one, and as dots by group for all."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps

from connflow.io.records import Record
from connflow.reports.canvas import Panel, drawing, shortened, table_panel

_MOST_MEASURES, _MOST_GROUPS, _ACROSS = 80, 8, 4
_TITLES = {
    "dwell": "Dwell time (s)",
    "fraction": "Fraction of time",
    "transitions_per_minute": "Transitions per minute",
}


def run_panels(record: Record, root: Path) -> list[Panel]:
    (measures,) = record.load(root)
    return [table_panel(record.step, pd.DataFrame([measures.values], columns=measures.columns))]


def _families(names: pd.Index) -> dict[str, dict[str, str]]:
    """Measures that belong in one plot, each with its tick: dwell_1 and dwell_2; heat:state1 and heat:state2."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names[:_MOST_MEASURES]:
        numbered = re.fullmatch(r"(.+)(?:_|:state)(\d+)", name)
        families[numbered[1] if numbered else name][name] = numbered[2] if numbered else ""
    return families


def group_panels(record: Record, root: Path) -> list[Panel]:
    """The first grouping is drawn; the others are only published."""
    (runs,) = record.load(root)
    table, groups = runs.to_frame(), runs.metadata["Groups"]
    first = next((key for group in groups for key in group["Group"] if key != "task"), None)
    shown = [group for group in groups if group["Group"].keys() - {"task"} == ({first} if first else set())]
    people = {
        ", ".join(group["Group"].values()) or "everybody": table.iloc[group["Rows"]].groupby("participant_id").mean()
        for group in shown[:_MOST_GROUPS]
    }
    families = _families(table.columns)
    panel = Panel(
        f"{record.about or record.step} by {first}" if first else f"Measures of {record.about or record.step}",
        "A dot for each participant who has a value, and a bar for the mean. "
        f"The numbers are in {record.files['summary'][0]}.",
    )
    n_rows, n_columns = -(-len(families) // _ACROSS), min(len(families), _ACROSS)
    widths = [1 + len(ticks) for ticks in families.values()] if n_rows == 1 else [1] * n_columns
    with drawing(
        panel, min(1.2 + 1.2 * sum(widths), 10) if n_rows == 1 else 10, 0.3 + 2.5 * n_rows, fit=True
    ) as figure:
        grid = figure.subplots(n_rows, n_columns, squeeze=False, width_ratios=widths).ravel()
        for axes, (family, ticks) in zip(grid, families.items(), strict=False):
            _dots(axes, {name: values[list(ticks)] for name, values in people.items()})
            axes.set_xticks(range(len(ticks)), list(ticks.values()))
            axes.set(xlim=(-0.6, len(ticks) - 0.4), xlabel="State" * any(ticks.values()))
            axes.set_title(shortened(_TITLES.get(family, family)))
        for axes in grid[len(families) :]:
            axes.set_axis_off()
        if len(people) > 1:
            legend: dict[str, Any] = {
                "loc": "outside lower center",
                "ncols": _ACROSS,
                "frameon": False,
                "markerscale": 2,
            }
            figure.legend(grid[0].lines[: len(people)], [shortened(name) for name in people], **legend)
    return [panel]


def _dots(axes: Any, groups: dict[str, pd.DataFrame]) -> None:
    rng, width = np.random.default_rng(0), 0.8 / len(groups)
    for at, values in enumerate(groups.values()):
        middles = np.arange(values.shape[1]) - 0.4 + width * (at + 0.5)
        across = middles + rng.uniform(-0.3, 0.3, values.shape) * width
        style = {"color": colormaps["Dark2"](at), "alpha": 0.75 if len(values) < 60 else 0.45, "markeredgewidth": 0}
        axes.plot(across.ravel(), values.to_numpy().ravel(), ".", markersize=5, **style)
        axes.hlines(values.mean(), middles - 0.45 * width, middles + 0.45 * width, colors="black", zorder=3)
