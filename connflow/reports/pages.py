"""The participant and group pages."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from connflow import __version__
from connflow.io.bids import join_entities
from connflow.io.files import read_sidecar
from connflow.io.records import Record
from connflow.labeled import RUN_COLUMNS
from connflow.reports import cohort, coupling, dynamics, group, measures, runs, states
from connflow.reports.canvas import Panel, Section, drawing
from connflow.reports.citations import cite
from connflow.reports.matrices import DIVERGING, matrix_panel
from connflow.reports.quality import penalty_panels, quality_panels, read_quality

#: By the kind of a step's main output. Other kinds get `default_panels`.
FIGURES: dict[str, Callable[[Record, Path], list[Panel]]] = {
    "overlay": runs.overlay_panels,
    "timeseries": runs.signal_panels,
    "matrix": runs.run_matrix_panels,
    "mean": group.mean_panels,
    "qc_fc": group.qc_fc_panels,
    "test": group.test_panels,
    "alphas": cohort.alpha_panels,
    "reference": cohort.reference_panels,
    "comparison": cohort.comparison_panels,
    "cases": cohort.case_panels,
    "networks": cohort.network_panels,
    "variability": dynamics.window_panels,
    "coherence": coupling.coherence_panels,
    "change_points": coupling.change_point_panels,
    "state_run": dynamics.sequence_panels,
    "metastate_run": dynamics.level_panels,
    "occupancy": dynamics.occupancy_panels,
    "measures": measures.run_panels,
    "by_group": measures.group_panels,
    "states": states.state_panels,
    "metastates": states.metastate_panels,
    "stationarity": states.stationarity_panels,
}


def default_panels(record: Record, root: Path) -> list[Panel]:
    array = record.load(root)[0]
    if array.axes == ("region", "region"):
        return [matrix_panel(record.step, "", array, "value")]
    panel, values = Panel(record.step), array.values.reshape(len(array.values), -1)
    with drawing(panel, 6, 3, fit=True) as figure:
        axes = figure.subplots()
        if values.shape[1] == 1:
            axes.plot(np.arange(1, len(values) + 1), values, ".")
            axes.set(xlabel=array.axes[0], ylabel="value")
        else:
            figure.colorbar(axes.imshow(values.T, cmap=DIVERGING, aspect="auto"), label="value")
            axes.set(xlabel=array.axes[0], ylabel=" x ".join(array.axes[1:]))
    return [panel]


def _panels(record: Record, root: Path) -> list[Panel]:
    quality = [runs.measures_panel(record)] if "Quality" in record.facts else []
    if record.status == "ok":
        return quality + FIGURES.get(record.kind, default_panels)(record, root)
    if record.about and record.status == "excluded":
        return [Panel(caption=f"Left out: {record.reason}")]
    return [Panel(caption=f"{record.step} {record.status}: {record.reason}", tone=record.status), *quality]


def _variant_title(variant: dict[str, str]) -> str:
    return ", ".join(
        f"{word} {variant[key]}" for key, word in (("atlas", "atlas"), ("desc", "strategy")) if variant[key]
    )


@cache
def _template() -> Any:
    loader = PackageLoader("connflow.reports")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html")


def _render(title: str, sections: list[Section], methods: dict[str, str], participants: list[str]) -> str:
    paragraphs, references = cite(list(methods.values()))
    return _template().render(
        title=title,
        version=__version__,
        sections=sections,
        methods=list(zip(methods, paragraphs, strict=True)),
        references=references,
        participants=participants,
    )


def participant_page(root: Path, participant: str, records: list[Record]) -> str:
    parts: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for record in records:
        parts[join_entities(record.entities), record.variant["atlas"], record.variant["desc"]].append(record)
    sections = []
    for (unit, *_), members in sorted(parts.items()):
        # A step that stopped because the one before it did has nothing to add.
        reasons = [record.reason for record in members]
        shown = [record for at, record in enumerate(members) if not record.reason or record.reason not in reasons[:at]]
        title = f"{unit}: {_variant_title(members[0].variant)}"
        sections.append(Section(title, [panel for record in shown for panel in _panels(record, root)]))
    return _render(participant, sections, {}, [])


def group_page(root: Path, quality: list[Path], records: list[Record], participants: list[str]) -> str:
    """`participants` are those who have a page to link to."""
    sections, methods, warnings = [], {}, []
    for path in quality:
        about = read_sidecar(path)
        own = [record for record in records if record.variant == about["Variant"]]
        summaries = [record for record in own if record.about and record.kind != "by_group"]
        variant = _variant_title(about["Variant"])
        where = f" ({variant})" if len(quality) > 1 else ""
        checks = quality_panels(path, about["GroupedBy"], list(RUN_COLUMNS.values()))
        checks[1:1] = [Panel(caption=note) for note in about["Notes"]]
        checks += penalty_panels(path, about["GroupedBy"], about["Penalised"])
        checks += [panel for record in summaries if record.kind == "qc_fc" for panel in _panels(record, root)]
        means = [panel for record in summaries if record.kind != "qc_fc" for panel in _panels(record, root)]
        sections += [Section(f"Quality control{where}", checks), Section(f"Group means{where}", means)]
        analyses: dict[str, list[Panel]] = defaultdict(list)
        for record in (record for record in own if not record.about or record.kind == "by_group"):
            analyses[record.about or record.step] += _panels(record, root)
        sections += [Section(f"Analysis: {name}{where}", panels) for name, panels in analyses.items()]
        warnings += [Panel(caption=f"{text}{where}", tone="failed") for text in about["NotConverged"]]
        methods[variant] = _methods(about["Methods"], read_quality(path, "runs", ["participant_id"]), own)
    findings = [panel for record in records for panel in _finding(record, len(quality) > 1)]
    sections.insert(0, Section("Findings", warnings + findings))
    return _render("Group report", [section for section in sections if section.panels], methods, participants)


def _finding(record: Record, name_variant: bool) -> list[Panel]:
    name = f"{record.step} ({_variant_title(record.variant)})" if name_variant else record.step
    if record.status == "failed":
        return [Panel(caption=f"{name} failed: {record.reason}", tone="failed")]
    if record.facts.get("Converged") is False:
        return [Panel(caption=f"{name}: {record.facts['Summary']} The fit did not converge.", tone="failed")]
    return [Panel(caption=f"{name}: {record.facts['Summary']}", tone="finding")] if "Summary" in record.facts else []


def _methods(per_run: list[list[Any]], table: Any, records: list[Record]) -> str:
    """What really ran: the prose of each step that gave a result, and the numbers that came of it."""
    good = table[table["status"] == "ok"]
    sentences = [f"Data were analysed with connflow {__version__}, which is built on Nipype [@gorgolewski2011]."]
    sentences += [f"In {count} of the runs: {text}" if varies else text for text, count, varies in per_run]
    counts = table["status"].value_counts()
    sentences.append(
        f"Of {len(table)} runs, {counts.get('excluded', 0)} were excluded and {counts.get('failed', 0)} could not be "
        f"processed, which left {len(good)} runs of {good['participant_id'].nunique()} participants."
    )
    if len(degrees := good["degrees_of_freedom"].dropna()):
        sentences.append(
            f"These kept a median of {degrees.median():.0f} temporal degrees of freedom "
            f"(range {degrees.min():.0f} to {degrees.max():.0f})."
        )
    told = {text for text, _, _ in per_run}  # a joint fit has the same prose as its per-run results
    sentences += dict.fromkeys(
        record.methods for record in records if record.status == "ok" and record.methods not in told
    )
    return " ".join(sentences)
