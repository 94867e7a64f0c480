"""The group's quality tables: each run's fate and measures, a summary by group, and coverage by region."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import counted
from connflow.interfaces.publishing import checksums
from connflow.io.arrays import FORMAT_VERSION
from connflow.io.checksums import checksum_of
from connflow.io.files import beside, json_bytes
from connflow.io.provenance import origin
from connflow.io.records import Record, publish
from connflow.io.tables import table_bytes
from connflow.methods.denoiser import QUALITY_MEASURES
from connflow.methods.group_summaries import level_names
from connflow.study.covariates import quality_table, run_keys, with_quality
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.sources import covariate_files, published
from connflow.study.steps import REGIONS, TIMESERIES
from connflow.study.tasks import Task, Variant, current_code

_SUMMARISED = ("mean_fd", "degrees_of_freedom", "seconds_kept", "mean_coverage")
_ABOUT_SUMMARY = "Runs by status; mean and standard deviation over the runs that are ok."
_ABOUT_COVERAGE = "Per region: coverage over the runs that are ok, and in how many it is missing."
_PENALTIES = {"Alpha": "alpha", "Density": "density", "DualityGap": "duality_gap"}


def _measures(ledger: Ledger, variant: Variant) -> dict[str, dict[str, Any]]:
    return {task.unit: ledger.records[task].facts.get("Quality", {}) for task in ledger.of(TIMESERIES, variant)}


def covariates_for(plan: Plan, ledger: Ledger, variant: Variant) -> pd.DataFrame:
    """A row per run, with the quality measures of this variant."""
    return with_quality(plan.covariates, _measures(ledger, variant))


def run_outcomes(ledger: Ledger, variant: Variant) -> dict[str, Record]:
    """For each run, the first record that is not ok, or else that of its signals. A failure outranks an exclusion."""
    rank = {"ok": 0, "excluded": 1, "failed": 2}
    outcomes: dict[str, Record] = {}
    regions = [(task, ledger.records[task]) for task in ledger.of(REGIONS, Variant(variant.atlas, ""))]
    settled = _settled(ledger, variant)
    # A run is not to blame for a group step that it was waiting for.
    of_group = {record.reason for task, record in settled if not task.entities and record.reason}
    for task, record in settled + regions:
        if task.step.level != "run" or (task.step.stage and record.reason in of_group):
            continue
        if rank[record.status] > rank[outcomes.setdefault(task.unit, record).status]:
            outcomes[task.unit] = record
    return outcomes


def _settled(ledger: Ledger, variant: Variant) -> list[tuple[Task, Record]]:
    return [(task, ledger.records[task]) for task in ledger.tasks if task.variant == variant and task in ledger.records]


def reason_of(record: Record) -> str:
    return f"{record.step}: {record.reason}" if record.step != TIMESERIES.name else record.reason


def write_quality_tables(plan: Plan, ledger: Ledger, variant: Variant, notes: list[str]) -> Path:
    """Returns the path of the runs table."""
    covariates, outcomes = covariates_for(plan, ledger, variant), run_outcomes(ledger, variant)
    runs = run_keys(plan.dataset)
    runs["status"] = [outcomes[name].status for name in runs.index]
    runs["reason"] = [reason_of(outcomes[name]) for name in runs.index]
    groups = [column for column in plan.groups if column not in (*runs, *QUALITY_MEASURES)]
    runs[groups] = covariates[groups].apply(level_names)
    for name, measured in quality_table(_measures(ledger, variant), runs.index).items():
        values = measured.fillna(pd.to_numeric(covariates[name], errors="coerce"))
        runs[name] = values.round().astype("Int64") if name.startswith("n_") else values
    done = [record for task, record in _settled(ledger, variant) if task.entities and record.status == "ok"]
    unfinished = Counter(
        record.step for record in done if record.facts.get("Converged") is False and record.facts.get("Notes")
    )
    penalised = _add_penalties(runs, ledger, variant)
    prose: dict[str, Counter[str]] = {}
    for record in done:
        prose.setdefault(record.step, Counter())[record.methods] += 1

    about = {
        "Variant": variant._asdict(),
        "GroupedBy": groups,
        "Methods": [[text, count, len(texts) > 1] for texts in prose.values() for text, count in texts.items()],
        "Notes": notes + run_notes(ledger, variant),
        "Penalised": penalised,
        "NotConverged": [
            f"{step} did not converge in {counted(count, 'run')}; raise max_iter or alpha."
            for step, count in unfinished.items()
        ],
    }
    tables: dict[str, tuple[pd.DataFrame, dict[str, Any]]] = {
        "runs": (runs, about),
        "summary": (_summary(runs, groups), {"Description": _ABOUT_SUMMARY}),
        "coverage": (_coverage(ledger, variant), {"Description": _ABOUT_COVERAGE}),
    }
    return _publish_tables(plan, ledger, variant, tables)


def quality_record_path(variant: Variant) -> str:
    return f"group/log/{variant.name}_step-qc_status.json"


def quality_recipe(plan: Plan, ledger: Ledger, variant: Variant) -> dict[str, Any]:
    """It changes with who is in the study, with the analyses, and with how each of their steps ended."""
    fates = sorted(
        (task.name, record.status, record.status == "ok" and record.digest)
        for task, record in _settled(ledger, variant)
    )
    return {"quality.by": plan.groups, "steps": checksum_of(repr(fates).encode())}


def _publish_tables(
    plan: Plan, ledger: Ledger, variant: Variant, tables: dict[str, tuple[pd.DataFrame, dict[str, Any]]]
) -> Path:
    sources: dict[str, str | Path] = dict(covariate_files(plan))
    for signals in (ledger.records[task] for task in ledger.of(TIMESERIES, variant)):
        if signals.status == "ok":
            sources.update(published(ledger.root, signals, signals.all_files()[0]))
    record = Record("qc", "quality", {}, variant._asdict(), code=current_code(), sources=checksums(sources, {}))
    record.recipe, contents = quality_recipe(plan, ledger, variant), {}
    provenance = origin({"by": plan.groups}, record.sources) | {"FormatVersion": FORMAT_VERSION}
    for suffix, (table, about) in tables.items():
        record.files[suffix] = [name := f"group/qc/{variant.name}_{suffix}.tsv"]
        contents[ledger.root / name] = table_bytes(table)
        contents[beside(ledger.root / name, ".json")] = json_bytes(about | provenance)
    publish(ledger.root, ledger.root / quality_record_path(variant), record, contents)
    return next(iter(contents))


def run_notes(ledger: Ledger, variant: Variant, *, of_signals: bool = True) -> list[str]:
    """What the steps had to remark on single runs, counted."""
    remarks = Counter(
        (record.step, note)
        for task, record in _settled(ledger, variant)
        if task.entities and record.status == "ok" and (of_signals or task.step is not TIMESERIES)
        for note in record.facts.get("Notes", [])
    )
    total = len(ledger.of(TIMESERIES, variant))
    return [
        f"{'In' if step == TIMESERIES.name else f'{step}, in'} {count} of {total} runs: {note}"
        for (step, note), count in remarks.items()
    ]


def _add_penalties(runs: pd.DataFrame, ledger: Ledger, variant: Variant) -> list[str]:
    """Columns for each analysis whose sparse fits differ between runs. Returns the names of those."""
    fits: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for task, record in _settled(ledger, variant):
        if task.step.level == "run" and "Alpha" in record.facts:
            fits[record.step][task.unit] = [record.facts[key] for key in _PENALTIES]
    varying = [step for step, rows in fits.items() if len(set(map(tuple, rows.values()))) > 1]
    for step in varying:
        columns = [f"{step}_{name}" for name in _PENALTIES.values()]
        runs[columns] = pd.DataFrame.from_dict(fits[step], "index", columns=columns)
    return varying


def _summary(runs: pd.DataFrame, groups: list[str]) -> pd.DataFrame:
    parts = [("all", "all", runs)] + [
        (column, level, part) for column in groups for level, part in runs.groupby(column)
    ]
    rows = []
    for column, level, part in parts:
        good = part[part["status"] == "ok"]
        row = {"covariate": column, "level": level, "participants": good["participant_id"].nunique()}
        row |= {status: int(np.sum(part["status"] == status)) for status in ("ok", "excluded", "failed")}
        for name in _SUMMARISED:
            row |= {name: good[name].mean(), f"{name}_sd": good[name].std()}
        rows.append(row)
    return pd.DataFrame(rows)


def _coverage(ledger: Ledger, variant: Variant) -> pd.DataFrame:
    done = {
        task.unit: record for task in ledger.of(TIMESERIES, variant) if (record := ledger.records[task]).status == "ok"
    }
    missing = Counter(name for record in done.values() for name in record.facts.get("MissingRegions", []))
    shares = [
        array.to_frame()["coverage"]
        for task in ledger.of(REGIONS, Variant(variant.atlas, ""))
        if task.unit in done
        for array in ledger.records[task].load(ledger.root, "coverage")
    ]
    if shares:
        by_run = pd.concat(shares, axis=1)
        table = pd.DataFrame({"mean_coverage": by_run.mean(axis=1), "min_coverage": by_run.min(axis=1)})
    else:
        names = next(iter(done.values())).load(ledger.root)[0].columns if done else []
        table = pd.DataFrame(np.nan, list(dict.fromkeys([*names, *missing])), ["mean_coverage", "min_coverage"])
    return table.assign(n_missing=[missing[name] for name in table.index]).rename_axis("Node").reset_index()
