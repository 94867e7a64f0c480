"""Figures of what is fitted across people: penalties, the tangent reference, estimators and single cases."""

from pathlib import Path

import numpy as np

from connflow.errors import counted
from connflow.io.arrays import load_array
from connflow.io.records import Record
from connflow.labeled import LabeledArray
from connflow.reports.canvas import BLUE, GREY, RED, Panel, drawing, shortened, table_panel
from connflow.reports.group import edge_panels, strongest_panel
from connflow.reports.matrices import matrix_panel

_MOST_CASES = 3
_MOST_ROWS = 30


def opening(array: LabeledArray) -> list[Panel]:
    about = array.metadata
    tone = "" if about.get("Converged", True) else "failed"
    return [
        Panel(caption=about["Summary"], tone="finding"),
        *(Panel(caption=note, tone=tone) for note in about["Notes"]),
    ]


def alpha_panels(record: Record, root: Path) -> list[Panel]:
    (table,) = record.load(root)
    about, panels = table.metadata, opening(table)
    if "DualityGap" in about:
        panels.append(
            Panel(
                caption=f"The duality gap is {about['DualityGap']:.1e} after {counted(about['Iterations'], 'sweep')}."
            )
        )
    if len(table.values) == 1:
        return panels
    panel = Panel("Choice of alpha", "The search goes from right to left, and ends once the score has clearly fallen.")
    with drawing(panel, 4.6, 3, fit=True) as figure:
        axes, chosen = figure.subplots(), table["chosen"] == 1
        axes.semilogx(table["alpha"], table["log_likelihood"], ".-", color=BLUE)
        axes.plot(table["alpha"][chosen], table["log_likelihood"][chosen], "o", color=RED, label="Chosen")
        axes.set_xticks(table["alpha"][::3], [f"{alpha:.2g}" for alpha in table["alpha"][::3]])
        axes.minorticks_off()
        axes.set(xlabel="alpha", ylabel="Held-out log-likelihood per volume")
        axes.legend(frameon=False)
    return [*panels, panel]


def reference_panels(record: Record, root: Path) -> list[Panel]:
    (reference,) = record.load(root)
    spread = np.sqrt(reference.values.diagonal())
    scaled = LabeledArray(
        reference.values / np.outer(spread, spread), reference.axes, reference.labels, reference.metadata
    )
    caption = f"The {reference.metadata['RelationshipMeasure']} matrices, shown with its diagonal scaled to 1."
    return [*opening(reference), matrix_panel("Tangent reference", caption, scaled, "correlation")]


def network_panels(record: Record, root: Path) -> list[Panel]:
    (means,) = record.load(root)
    table = means.to_frame().rename_axis("network").reset_index()
    panel = Panel("Integration", "Means over participants. Larger networks have more, so compare people, not networks.")
    with drawing(panel, 4.6, 0.7 + 0.22 * len(table), fit=True) as figure:
        axes = figure.subplots()
        axes.barh(table.index, table["integration"], color=BLUE)
        axes.set_yticks(table.index, [shortened(name) for name in table["network"]])
        axes.set(ylim=(len(table) - 0.4, -0.6), xlabel="Integration (nats)")
    return [
        *opening(means),
        panel,
        table_panel("Networks", table, "In nats. Group means show the mutual information."),
    ]


def comparison_panels(record: Record, root: Path) -> list[Panel]:
    (results,), (likelihoods,) = record.load(root), record.load(root, "likelihoods")
    table, each = results.to_frame(), likelihoods.to_frame()
    differences = each[table.index].sub(each[table.index[0]], axis=0)
    panel = Panel("Held-out likelihood", "A dot per participant, and a bar for the mean. Further right is better.")
    # An unregularised estimate can be worse by orders of magnitude, which would flatten the rest.
    reach = 1.1 * np.nan_to_num(differences.drop(columns="empirical", errors="ignore").abs().max().max()) or 1
    with drawing(panel, 6.2, 0.8 + 0.38 * len(table), fit=True) as figure:
        axes, rng = figure.subplots(), np.random.default_rng(0)
        axes.axvline(0, color=GREY, linewidth=0.6)
        for row, name in enumerate(table.index):
            values, mean = differences[name], table["difference"][name]
            if np.isnan(mean) or mean < -3 * reach:
                words = "no inverse " if np.isnan(mean) else f"off the scale: {mean:.3g} "
                axes.text(0, row, words, ha="right", va="center", color=RED)
                continue
            axes.plot(values, row + rng.uniform(-0.2, 0.2, len(values)), ".", color=BLUE, alpha=0.6)
            axes.vlines(mean, row - 0.35, row + 0.35, colors="black")
        axes.set_yticks(range(len(table)), table.index)
        axes.set(ylim=(len(table) - 0.5, -0.5), xlabel=f"Log-likelihood per volume, less that of {table.index[0]}")
    caption = "In nats per volume. The difference and its standard error are paired by participant."
    return [*opening(results), panel, table_panel("Estimators", table.rename_axis("estimator").reset_index(), caption)]


def case_panels(record: Record, root: Path) -> list[Panel]:
    (results,) = record.load(root)
    table = results.to_frame().assign(file=record.files["edges"])
    ranked = table.sort_values("statistic", ascending=False, kind="stable")
    caption = (
        "statistic is the largest |t| adjusted for spread. spread is the upper quartile of |t| over the typical "
        "control's, and p_spread tests that. "
        f"Every case is in {record.files['results'][0]}."
    )
    shown = ranked.drop(columns="file").head(_MOST_ROWS).rename_axis("participant_id").reset_index()
    panels = [*opening(results), _extremes(results), table_panel("Cases", shown, caption)]
    for name, file in ranked["file"].head(_MOST_CASES).items():
        edges = load_array(root / file)
        panels += [
            Panel(f"Case {shortened(name, 60)}", "Positive t is a larger tangent residual than the controls'."),
            *edge_panels(edges, "t", f"t of {name}"),
            strongest_panel(edges, f"The effect is in tangent units. Every row is in {file}.", 5),
        ]
    return panels


def _extremes(results: LabeledArray) -> Panel:
    caption = "Red cases have an edge that is significant at FWE 0.05."
    if len(np.unique(results["n_volumes"])) > 1:
        caption += " The controls are shown at the commonest of the cases' lengths."
    panel = Panel("Most extreme edge of each person", caption)
    controls, cases = np.array(results.metadata["ControlMaxima"]), results["statistic"]
    with drawing(panel, 5, 1.7, fit=True) as figure:
        axes, rng = figure.subplots(), np.random.default_rng(0)
        axes.scatter(controls, rng.uniform(-0.25, 0.25, len(controls)), s=12, c=GREY, linewidths=0)
        colours = np.where(results["n_fwe"] > 0, RED, BLUE).tolist()
        axes.scatter(cases, 1 + rng.uniform(-0.25, 0.25, len(cases)), s=16, c=colours, linewidths=0)
        axes.set_yticks([0, 1], ["Controls, each left out", "Cases"])
        axes.set(ylim=(1.6, -0.6), xlabel="Largest |t|, adjusted for spread")
    return panel
