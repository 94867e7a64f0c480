"""Figures of group results: mean matrices, QC-FC and tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from connflow.errors import counted
from connflow.io.records import Record
from connflow.labeled import LabeledArray
from connflow.methods.features import are_edges, to_matrix
from connflow.methods.tangent import TANGENT_RESIDUAL
from connflow.reports.canvas import BLUE, GREY, RED, Panel, drawing, table_panel
from connflow.reports.matrices import brain_panel, colour_floor, colour_limit, matrix_panel

_ALPHA = 0.05
_TOP_ROWS = 20
_MOST_MEANS = 4
_MOST_MATRICES = 10


def mean_panels(record: Record, root: Path) -> list[Panel]:
    """Everybody's mean and those of the first grouping; the others are only published."""
    means = record.load(root)
    groupings = [[key for key in mean.metadata["Group"] if key != "task"] for mean in means]
    first = next(filter(None, groupings), [])
    wanted = ([], first) if groupings.count(first) <= _MOST_MEANS * groupings.count([]) else ([],)
    means = [mean for mean, grouping in zip(means, groupings, strict=True) if grouping in wanted]
    means.sort(key=lambda mean: not mean.metadata["Group"].keys() - {"task"})  # groups first, side by side
    # Residuals from the group's own reference average to zero, and rounding error must not fill the scale.
    residuals = means[0].metadata.get("RelationshipMeasure") == TANGENT_RESIDUAL
    limit = max(colour_limit(*means), 0.01 * residuals)
    floor = colour_floor(limit, *means)
    remark = " Residuals average to zero over the people who made the reference." * residuals
    return [
        matrix_panel(
            f"Mean {'variability of ' * (floor is not None)}{record.about or 'matrix'}: "
            + (", ".join(f"{key} {level}" for key, level in mean.metadata["Group"].items()) or "everybody"),
            f"{mean.metadata['NumberOfParticipants']} participants.{remark}",
            mean,
            mean.metadata.get("RelationshipMeasure", "value"),
            limit=limit,
            floor=floor,
        )
        for mean in means
    ]


def qc_fc_panels(record: Record, root: Path) -> list[Panel]:
    (array,) = record.load(root)
    about, table = array.metadata, array.to_frame().dropna(subset="r")
    dependence, people = about["DistanceDependence"], about["NumberOfParticipants"]
    panel = Panel(
        f"QC-FC of {record.about}" if record.about else "QC-FC",
        f"Correlation of each edge with head motion across {people} participants. The median |r| is "
        f"{about['MedianAbsoluteCorrelation']:.3f}, and {about['ShareSignificant']:.1%} of edges have p < 0.05, where "
        "chance gives 5%. "
        + (
            "Distance dependence is left out: the regions have no coordinates."
            if dependence is None
            else f"Spearman's rho with the distance between regions is {dependence:.2f}."
        ),
    )
    with drawing(panel, 4.5 if dependence is None else 9, 2.9, fit=True) as figure:
        axes = figure.subplots(1, 1 if dependence is None else 2, squeeze=False)[0]
        axes[0].hist(table["r"], bins=40, density=True, color=BLUE, label="Observed")
        reach = min(max(table["r"].abs().max(), 3.5 / np.sqrt(people)), 0.99)
        grid = np.linspace(-reach, reach, 200)
        chance = (1 - grid**2) ** (people / 2 - 2)
        axes[0].plot(grid, chance / np.trapezoid(chance, grid), color="black", linewidth=1, label="Chance")
        axes[0].set(xlabel="QC-FC (r)", ylabel="Density of edges")
        axes[0].legend(frameon=False)
        if dependence is not None:
            table = table.dropna()
            axes[1].plot(
                table["distance"],
                table["r"],
                ".",
                color=BLUE,
                markersize=3,
                alpha=min(1, max(0.03, 1500 / len(table))),
                markeredgewidth=0,
            )
            trend = table.groupby(pd.qcut(table["distance"], 10, duplicates="drop"), observed=True).mean()
            axes[1].axhline(0, color=GREY, linewidth=0.6)
            axes[1].plot(trend["distance"], trend["r"], color=RED, label="Mean by decile")
            axes[1].set(xlabel="Distance between regions (mm)", ylabel="QC-FC (r)")
            axes[1].legend(frameon=False, loc="upper right")
    return [panel]


def test_panels(record: Record, root: Path) -> list[Panel]:
    (array,) = record.load(root)
    about, table = array.metadata, array.to_frame()
    statistic = "t" if "t" in table else "F"
    model = (
        f"Model: {about['Formula']}, with the columns {', '.join(about['DesignColumns'])} and "
        f"{about['DegreesOfFreedom'][1]} residual degrees of freedom."
    )
    panels = [Panel(caption=about["Summary"], tone="finding"), Panel(caption=" ".join([model, *about["Notes"]]))]
    figures = edge_panels(array, statistic, f"{statistic} of {about['Contrast']}") if are_edges(table.index) else []
    if table.index.nlevels == 3:  # a matrix for each state
        for name, part in list(table.groupby(level=0, sort=False))[:_MOST_MATRICES]:
            own = LabeledArray(part.to_numpy(), array.axes, array.labels | {"feature": part.index.droplevel(0)}, about)
            if part["p"].notna().any():
                figures += edge_panels(own, statistic, f"{name}: {statistic} of {about['Contrast']}")
    figures.insert(1 if are_edges(table.index) else len(figures), _p_histogram(table["p"].dropna()))
    scale = {"fisher_z": "in Fisher z", "partial_eta_squared": "partial eta squared"}.get(
        about["EffectScale"], "in the feature's units"
    )
    caption = f"The effect is {scale}. Every row is in {next(iter(record.files.values()))[0]}."
    return [*panels, *figures, strongest_panel(array, caption, _TOP_ROWS)]


def edge_panels(results: LabeledArray, statistic: str, title: str) -> list[Panel]:
    """A test of edges as a matrix, and its significant edges on the brain."""
    about, table = results.metadata, results.to_frame()
    level = "p_fwe" if (table["p_fwe"] <= _ALPHA).any() else "p_fdr"
    significant, rule = (table[level] <= _ALPHA).to_numpy(), f"{level[2:].upper()} {_ALPHA}"

    def as_matrix(values: pd.Series) -> LabeledArray:
        matrix = to_matrix(values.to_numpy(float), table.index, directed=about.get("Directed", False))
        return LabeledArray(matrix.values, matrix.axes, matrix.labels, about)

    dots = f"Above the diagonal, only the edges that are significant at {rule}." if significant.any() else ""
    marked = as_matrix(pd.Series(significant)).values == 1 if significant.any() else None
    panels = [matrix_panel(title, dots, as_matrix(table[statistic]), statistic, marked=marked)]
    if about.get("Directed") or "DiagonalMeasure" in about:
        return panels
    if not significant.any():
        return [*panels, Panel("Significant edges", "No edge survives correction, so none is drawn on the brain.")]
    caption = f"{counted(significant.sum(), 'edge')} significant at {rule}."
    return [
        *panels,
        brain_panel("Significant edges", caption, as_matrix(table[statistic].where(significant)), statistic),
    ]


def strongest_panel(results: LabeledArray, caption: str, n_rows: int) -> Panel:
    table = results.to_frame().dropna(subset="p")
    table = table.iloc[np.lexsort([-table.iloc[:, 2].abs(), table["p"], table["p_fwe"]])[:n_rows]]
    names = [name or "feature" for name in table.index.names]
    return table_panel("Strongest results", table.rename_axis(names).reset_index(), caption)


def _p_histogram(p: pd.Series) -> Panel:
    panel = Panel("Uncorrected p values", "With no effect anywhere, the bars would scatter around the line.")
    with drawing(panel, 3.8, 2.8, fit=True) as figure:
        axes = figure.subplots()
        axes.hist(p, bins=np.linspace(0, 1, 21).tolist(), color=BLUE)
        axes.axhline(len(p) / 20, color="black", linewidth=1)
        axes.set(xlabel="p", ylabel="Count")
    return panel
