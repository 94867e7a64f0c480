"""The group's quality control, from the published tables of one variant."""

from pathlib import Path

import numpy as np
import pandas as pd

from connflow.io.tables import read_table
from connflow.reports.canvas import BLUE, RED, Panel, drawing, shortened, table_panel

_PLOTTED = {"mean_fd": "Mean FD (mm)", "degrees_of_freedom": "Degrees of freedom", "seconds_kept": "Kept data (s)"}
_MOST_ROWS = 200


def read_quality(runs_path: Path, suffix: str, text: list[str]) -> pd.DataFrame:
    """One of the variant's tables. The columns in `text` stay text even if they look like numbers."""
    table = read_table(
        runs_path.with_name(runs_path.name.replace("_runs.", f"_{suffix}.")), ("participant_id", "covariate", "node")
    )
    return pd.DataFrame(
        {
            name: table.numbers(name) if name not in text and table.is_numeric(name) else cells
            for name, cells in table.columns.items()
        }
    )


def quality_panels(runs_path: Path, groups: list[str], keys: list[str]) -> list[Panel]:
    """`keys` are the columns that name a run."""
    runs = read_quality(runs_path, "runs", [*groups, *keys, "reason"])
    good, others = runs[runs["status"] == "ok"], runs[runs["status"] != "ok"]
    counts = ", ".join(f"{np.sum(runs['status'] == status)} {status}" for status in ("ok", "excluded", "failed"))
    panels = [
        Panel(caption=f"{len(runs)} runs of {runs['participant_id'].nunique()} participants: {counts}.", tone="finding")
    ]
    if len(others):
        caption = f"All runs are in group/qc/{runs_path.name}."
        panels.append(
            table_panel("Runs that were left out", others.filter([*keys, "status", "reason"]).head(_MOST_ROWS), caption)
        )
    if not len(good):
        return panels
    panels += [_summary(read_quality(runs_path, "summary", ["level"])), _distributions(runs, groups)]
    people = good.drop_duplicates("participant_id")
    for other in groups[1:]:
        crossed = pd.crosstab(people[other], people[groups[0]]).reset_index(allow_duplicates=True)
        panels.append(table_panel(f"Participants by {other} and {groups[0]}", crossed))
    return [*panels, *_coverage(read_quality(runs_path, "coverage", ["Node"]), len(good))]


def _summary(summary: pd.DataFrame) -> Panel:
    table = summary[["covariate", "level", "participants", "ok", "excluded", "failed"]].rename(columns=str.capitalize)
    for name, title in (_PLOTTED | {"mean_coverage": "Coverage"}).items():
        if summary[name].notna().any():
            digits = 2 if name in ("mean_fd", "mean_coverage") else 0
            table[title] = [
                "n/a"
                if np.isnan(mean)
                else f"{mean:.{digits}f}" + ("" if np.isnan(spread) else f" ± {spread:.{digits}f}")
                for mean, spread in zip(summary[name], summary[f"{name}_sd"], strict=True)
            ]
    return table_panel("Runs by group", table, "Mean ± standard deviation over the runs that are ok.")


def _distributions(runs: pd.DataFrame, groups: list[str]) -> Panel:
    measures = [name for name in _PLOTTED if runs[name].notna().any()]
    unknown = [title for name, title in _PLOTTED.items() if name not in measures]
    caption = "A dot per run, red if it was left out; the bar is the median."
    caption += "".join(f" {title} is left out: the input does not give what it needs." for title in unknown)
    return _dots(
        Panel("Motion and degrees of freedom", caption), runs, groups, {name: _PLOTTED[name] for name in measures}
    )


def penalty_panels(runs_path: Path, groups: list[str], analyses: list[str]) -> list[Panel]:
    """For each of these analyses, the runs' own penalties and densities."""
    runs = read_quality(runs_path, "runs", groups) if analyses else pd.DataFrame()
    caption = (
        "A dot per run; the bar is the median. If groups differ in alpha, their edges will differ for that reason "
        'alone; alpha = "cohort" gives everybody the same.'
    )
    return [
        _dots(
            Panel(f"Sparsity of {name}", caption),
            runs,
            groups,
            {f"{name}_alpha": "alpha", f"{name}_density": "Share of edges kept"},
        )
        for name in analyses
    ]


def _dots(panel: Panel, runs: pd.DataFrame, groups: list[str], measures: dict[str, str]) -> Panel:
    """Each measure's values, by the levels of each grouping. `measures` maps columns to their titles."""
    columns = [runs[group] for group in groups] or [pd.Series("all", runs.index, name="runs")]
    rng = np.random.default_rng(0)
    sizes = [column.nunique() + 1 for column in columns]
    with drawing(panel, 1.2 + 2.9 * len(measures), 0.6 + 0.22 * sum(sizes), fit=True) as figure:
        grid = figure.subplots(
            len(columns), len(measures), squeeze=False, sharex="col", sharey="row", height_ratios=sizes
        )
        for row, column in zip(grid, columns, strict=True):
            codes, levels = pd.factorize(column, sort=True)
            heights = codes + rng.uniform(-0.25, 0.25, len(codes))
            for axes, name in zip(row, measures, strict=True):
                axes.scatter(
                    runs[name], heights, s=9, c=np.where(runs["status"] == "ok", BLUE, RED), alpha=0.6, linewidths=0
                )
                medians = runs[name].groupby(codes).median()
                axes.vlines(medians, medians.index - 0.4, medians.index + 0.4, colors="black")
            row[0].set_yticks(range(len(levels)), [shortened(level, 16) for level in levels])
            row[0].set(ylabel=shortened(column.name, 12), ylim=(len(levels) - 0.4, -0.6))
        for axes, name in zip(grid[-1], measures, strict=True):
            axes.set_xlabel(measures[name])
    return panel


def _coverage(coverage: pd.DataFrame, n_runs: int) -> list[Panel]:
    missing = coverage[coverage["n_missing"] > 0].sort_values("n_missing", ascending=False).dropna(axis=1, how="all")
    caption = (
        f"{len(missing)} of {len(coverage)} regions are uncovered or constant in at least one of the {n_runs} runs."
    )
    titles = {
        "Node": "Region",
        "mean_coverage": "Mean coverage",
        "min_coverage": "Lowest coverage",
        "n_missing": "Runs without it",
    }
    panels = [table_panel("Missing regions", missing.head(15).rename(columns=titles), caption)]
    if coverage["mean_coverage"].isna().all():
        return [
            *panels,
            Panel("Coverage", "Left out: coverage is measured on images, and the input is regional signals."),
        ]
    panel, ranked = (
        Panel("Coverage", "The share of each whole region that lies in the mask and has signal."),
        coverage.sort_values("mean_coverage"),
    )
    with drawing(panel, 5, 2.6, fit=True) as figure:
        axes, ranks = figure.subplots(), np.arange(1, len(ranked) + 1)
        axes.plot(ranks, ranked["min_coverage"], ".", color=RED, markersize=3, label="Worst run")
        axes.plot(ranks, ranked["mean_coverage"], color=BLUE, label="Mean over runs")
        axes.set(xlabel="Regions, least covered first", ylabel="Coverage", ylim=(-0.03, 1.03))
        axes.legend(frameon=False, loc="lower right")
    return [panel, *panels]
