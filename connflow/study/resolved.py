"""The study as it was understood: every default written out, and every path absolute."""

from pathlib import Path
from typing import Any

import tomli_w

from connflow.io.files import read_text
from connflow.io.named_atlases import known_name
from connflow.parameters import Method
from connflow.study.inputs import atlas_entries
from connflow.study.plan import Plan
from connflow.study.resolver import IMPLIED
from connflow.study.steps import StudyStep

Table = dict[str, Any]
STUDY_FILE = "study.toml"


def keys_of(method: Method) -> Table:
    """TOML has no null, so a key that is not set is left out."""
    return {key: value for key, value in method.settings().items() if value is not None}


def study_files(plan: Plan) -> dict[str, str]:
    """The text of the study file, and of a copy of the filter file that it names, by their names in one folder."""
    study, files = _resolved_study(plan), {}
    if original := plan.settings.input.bids_filter_file:
        study["input"]["bids_filter_file"] = "filter.json"
        files["filter.json"] = read_text(Path(original)).rstrip() + "\n"
    return {STUDY_FILE: tomli_w.dumps(study)} | files


def _resolved_study(plan: Plan) -> dict[str, Table]:
    """The sections that decide results. Where and how the work is done is not among them."""
    settings, dataset = plan.settings, plan.dataset
    chosen = keys_of(settings.input)
    if dataset.has_images and plan.runs:
        chosen["atlases"] = atlas_entries(settings)
    elif not (settings.input.atlases or settings.atlases) and all(known_name(v.atlas) for v in plan.variants):
        chosen["atlases"] = list(dict.fromkeys(variant.atlas for variant in plan.variants))
    if dataset.has_images and dataset.space and all(run.space for run in dataset.runs):
        chosen["space"] = dataset.space
    strategies = list({strategy.name: strategy for strategy in plan.variants.values()}.values())
    # [denoising] overrides [strategy.NAME], so it keeps only what all strategies agree on.
    shared = {
        key: value
        for key, value in keys_of(settings.denoising).items()
        if all(getattr(strategy, key) == value for strategy in strategies)
    }
    sections = {
        "input": chosen,
        "atlas": {name: keys_of(atlas) for name, atlas in settings.atlases.items()},
        "extraction": keys_of(settings.extraction),
        "compcor": keys_of(settings.compcor),
        "denoising": shared | {"strategy": [strategy.name for strategy in strategies]},
        "strategy": {
            strategy.name: {key: value for key, value in keys_of(strategy).items() if key != "strategy"}
            for strategy in strategies
            if strategy.columns
        },
        "quality": keys_of(settings.quality),
        "analysis": {step.name: _analysis(plan, step) for step in plan.steps if not step.about and not step.fit},
        "execution": {"random_seed": settings.execution.random_seed},
    }
    return {name: table for name, table in sections.items() if table}


def _analysis(plan: Plan, step: StudyStep) -> Table:
    assert step.method
    given = plan.settings.analyses.get(step.name, {"method": IMPLIED.get(step.name)})
    return {"method": given["method"]} | step.inputs | given | keys_of(step.method)
