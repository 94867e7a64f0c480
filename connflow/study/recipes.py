"""Recipes: every setting and input that a result depends on, so that a stale result can be told from a current one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from connflow.io.bids import Run
from connflow.io.files import beside, fingerprint, json_bytes
from connflow.io.records import Record
from connflow.methods.denoising import Denoising
from connflow.parameters import Method
from connflow.study.settings import Settings

Recipe = dict[str, Any]


def settings_recipe(section: str, method: Method) -> Recipe:
    return {f"{section}.{key}": value for key, value in method.settings().items()}


def listing_recipe(run: Run) -> Recipe:
    """What the input says of a run, without opening any of its files."""
    timing = {"repetition_time": run.repetition_time, "earlier_band": list(run.band)}
    return (timing if run.repetition_time or not run.absent else {}) | {"files": sorted([*run.files, *run.absent])}


def run_recipe(run: Run, settings: Settings) -> Recipe:
    """Files that are not on this machine are left out: the group level can do without them."""
    files = run.files | ({"regions": Path(settings.input.regions)} if settings.input.regions else {})
    if "confounds" in files:
        files["confounds JSON"] = beside(files["confounds"], ".json")
    recipe: Recipe = {f"file.{role}": fingerprint(path) for role, path in sorted(files.items()) if path.is_file()}
    recipe |= listing_recipe(run)
    if "bold" in recipe["files"]:
        recipe |= {"input.space": run.space} | settings_recipe("extraction", settings.extraction)
    return recipe


def denoising_recipe(strategy: Denoising, settings: Settings) -> Recipe:
    """Two spellings of the same choice, such as no fd_thresh and 0.5, give the same recipe."""
    plain = strategy.replace(
        fd_thresh=strategy.motion_limit, high_pass=strategy.high_pass or None, low_pass=strategy.low_pass or None
    )
    return settings_recipe("denoising", plain) | settings_recipe("compcor", settings.compcor)


def why_stale(record: Record | None, expected: Mapping[str, Any]) -> str | None:
    """Why the group level cannot use a participant-level result, or None if it can."""
    again = "run the participant level again"
    if record is None:
        return "There is no result; run the participant level with the same study file and options."
    for key, value in json.loads(json_bytes(expected)).items():
        if (used := record.recipe.get(key)) == value:
            continue
        if key.startswith("file"):
            return f"The {key.partition('.')[2] or 'set of input'} file has changed since the result was made; {again}."
        return (
            f"The result was made with {key} = {json.dumps(used)}, but this command has {json.dumps(value)}; "
            f"give both levels the same options, or {again}."
        )
    return None
