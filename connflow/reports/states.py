"""Figures of a cohort's states, metastates and stationarity test."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

from connflow.io.records import Record
from connflow.labeled import LabeledArray
from connflow.reports.canvas import BLUE, GREY, RED, Panel, drawing, table_panel
from connflow.reports.cohort import opening
from connflow.reports.dynamics import state_colours
from connflow.reports.group import edge_panels
from connflow.reports.matrices import DIVERGING, colour_limit, network_order, region_ticks, regions_of

_ACROSS = 5
_TOP_METASTATES = 10


def _stack_panel(title: str, caption: str, stack: LabeledArray, titles: list[str], unit: str, across: int) -> Panel:
    """Matrices side by side, on one scale."""
    regions = regions_of(stack, stack.columns)
    (order, sizes), n_rows = network_order(regions), -(-len(titles) // across)
    limit = colour_limit(*(LabeledArray(values, stack.axes[1:]) for values in stack.values[: len(titles)]))
    panel = Panel(
        title,
        f"{caption} Regions are {'in their given order' if sizes is None else 'ordered by network'}; grey is n/a.",
    )
    side, ends = min(8.2 / across, 2.6), [] if sizes is None else sizes.cumsum().to_numpy()[:-1] - 0.5
    with drawing(panel, 1.8 + side * across, 0.1 + (side + 0.3) * n_rows, fit=True) as figure:
        grid = figure.subplots(n_rows, across, squeeze=False, sharey=True)
        for axes, values, text in zip(grid.ravel(), stack.values, titles, strict=False):
            image = axes.imshow(values[np.ix_(order, order)], cmap=DIVERGING, vmin=-limit, vmax=limit)
            axes.set(xticks=[], title=text)
            axes.set_yticks(*zip(*region_ticks(regions, 12), strict=True), fontsize=6.5)
            axes.spines[:].set_visible(True)
            for lines in (axes.hlines, axes.vlines):
                lines(ends, -0.5, len(order) - 0.5, colors="black", linewidths=0.3)
        for axes in grid.ravel()[len(titles) :]:
            axes.set_axis_off()
        figure.colorbar(image, ax=grid, label=unit, shrink=0.7 / n_rows, pad=0.015)
    return panel


def _unit(array: LabeledArray) -> str:
    return "Fisher z" if array.metadata["Scale"] == "fisher_z" else array.metadata["RelationshipMeasure"]


def state_panels(record: Record, root: Path) -> list[Panel]:
    (model,), (summary,) = record.load(root), record.load(root, "summary")
    titles = [f"State {number} ({share:.0%})" for number, share in enumerate(summary["fraction"], 1)]
    caption = "Means over participants; dwell is in seconds."
    if "split_half_r" in summary.columns:
        caption += (
            " split_half_r correlates the centroids of two halves of the participants. All states share the mean "
            "window, which split_half_r_specific leaves out."
        )
    return [
        *opening(model),
        _stack_panel(
            "Centroids", "With their share of the time.", model, titles, _unit(model), min(len(titles), _ACROSS)
        ),
        table_panel("States", summary.to_frame().rename_axis("state").reset_index(), caption),
        _sequences(record.load(root, "sequences")[0], len(titles)),
        _transitions(record.load(root, "pooled_transitions")[0]),
        *map(_elbow, record.load(root, "elbow")),
    ]


def _sequences(sequences: LabeledArray, count: int) -> Panel:
    values, step = sequences.values, sequences.metadata["WindowStep"]
    shares = np.array([np.sum(values == state + 1, axis=1) for state in range(count)])
    order = np.lexsort([-shares.max(axis=0) / shares.sum(axis=0), shares.argmax(axis=0)])
    panel = Panel(
        "State sequences", "A row for each run, sorted by its commonest state. White is missing, or past the end."
    )
    with drawing(panel, 10, float(np.clip(1.2 + 0.06 * len(values), 2, 5)), fit=True) as figure:
        axes = figure.subplots()
        colours, extent = ListedColormap(state_colours(count)), (0, values.shape[1] * step, len(values), 0)
        image = axes.imshow(values[order], cmap=colours, vmin=0.5, vmax=count + 0.5, aspect="auto", extent=extent)
        axes.set(xlabel="Time from the first window (s)", ylabel="Runs", yticks=[])
        figure.colorbar(image, ticks=range(1, count + 1), label="State", pad=0.01).ax.invert_yaxis()
    return panel


def _transitions(transitions: LabeledArray) -> Panel:
    values, count = transitions.values, len(transitions.values)
    panel = Panel(
        "Transitions",
        f"The chance of each state one step of {transitions.metadata['WindowStep']:g} s later, in percent.",
    )
    leaving = np.where(np.eye(count), np.nan, values)
    with drawing(panel, 3.6, 3.2, fit=True) as figure:
        axes = figure.subplots()
        axes.imshow(leaving, cmap="Blues", vmin=0, vmax=1.6 * np.nan_to_num(leaving).max() or 1)
        for (row, column), value in np.ndenumerate(values) if count <= 10 else ():
            text = "n/a" if np.isnan(value) else f"{100 * value:.1f}"
            axes.text(column, row, text, ha="center", va="center", fontsize=min(8.5, 55 / count))
        axes.set_xticks(range(count), [str(state + 1) for state in range(count)])
        axes.set_yticks(range(count), [str(state + 1) for state in range(count)])
        axes.set(xlabel="To", ylabel="From")
    return panel


def _elbow(curve: LabeledArray) -> Panel:
    panel = Panel("Elbow", "The point furthest under the line. There is one even where the data have no states.")
    with drawing(panel, 4.2, 3.2, fit=True) as figure:
        axes, chosen = figure.subplots(), curve["chosen"] == 1
        axes.plot(curve["n_states"][[0, -1]], curve["cost"][[0, -1]], ":", color=GREY)
        axes.plot(curve["n_states"], curve["cost"], ".-", color=BLUE)
        axes.plot(curve["n_states"][chosen], curve["cost"][chosen], "o", color=RED, label="Chosen")
        axes.set(xlabel="Number of states", ylabel="Mean distance to the centroid")
        axes.locator_params(axis="x", integer=True)
        axes.legend(frameon=False)
    return panel


def metastate_panels(record: Record, root: Path) -> list[Panel]:
    (model,), (occupancy,) = record.load(root), record.load(root, "occupancy")
    titles, kmeans = (
        [f"Pattern {number}" for number in range(1, len(model.values))],
        model.metadata["Basis"] == "kmeans",
    )
    caption = "The centroids." if kmeans else "Each is added to the mean window, times its weight."
    return [
        *opening(model),
        _stack_panel(
            "Patterns", caption, model, titles, _unit(model) if kmeans else "Loading", min(len(titles), _ACROSS)
        ),
        table_panel(
            "Most occupied metastates",
            occupancy.to_frame().head(_TOP_METASTATES),
            f"Every metastate is in {record.files['occupancy'][0]}.",
        ),
    ]


def stationarity_panels(record: Record, root: Path) -> list[Panel]:
    (results,), (null,), (runs,) = (record.load(root, output) for output in ("results", "null", "by_run"))
    table, p = results.to_frame(), pd.Series(runs["p"]).dropna()
    panel = Panel(
        "Data and surrogates",
        "The red line is the data. Rejecting the null shows that the data are not stationary, linear and Gaussian; "
        "motion, drowsiness or heavy tails can do that too.",
    )
    with drawing(panel, 0.4 + 3.1 * len(table), 2.4, fit=True) as figure:
        for axes, name in zip(figure.subplots(1, len(table), squeeze=False)[0], table.index, strict=True):
            if np.isfinite(null[name]).any():
                reach = np.append(null[name], table["observed"][name])
                axes.hist(null[name], bins=25, range=(np.nanmin(reach), np.nanmax(reach)), color=GREY)
            axes.axvline(table["observed"][name], color=RED)
            axes.set(xlabel=name, ylabel="Surrogates")
            axes.locator_params(axis="x", nbins=4)
            axes.locator_params(axis="y", integer=True)
    caption = f"Taken alone, {np.sum(p <= 0.05)} of {len(p)} runs vary more than their surrogates at p <= 0.05."
    caption += " Transitions are not tested: surrogates can be off in them by a fifth." * (len(table) > 1)
    panels = [
        *opening(results),
        panel,
        table_panel("Statistics", table.rename_axis("statistic").reset_index(), caption),
    ]
    for centroids in record.load(root, "centroids"):
        titles = [name.replace("state", "state ").capitalize() for name in centroids.labels["centroid"]]
        similarity = f"Matched centroids have a mean r of {results.metadata['CentroidSimilarity']:.2f}."
        panels.append(
            _stack_panel(
                "States of data and surrogates", similarity, centroids, titles, _unit(centroids), len(titles) // 2
            )
        )
    return panels + edge_panels(record.load(root, "edges")[0], "z", "Excess variability of each edge")
