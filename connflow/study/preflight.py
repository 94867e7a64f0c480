"""Checking each run from its headers and tables, before anything is computed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import InputError, Problems, listing
from connflow.io.arrays import load_array
from connflow.io.bids import Run
from connflow.io.confounds import read_confounds
from connflow.io.images import Image
from connflow.io.signals import read_signals
from connflow.labeled import LabeledArray
from connflow.methods.compcor import TISSUE_MASKS, CompCor
from connflow.methods.confounds import Confounds
from connflow.methods.denoiser import quality_measures
from connflow.methods.denoising import Denoising
from connflow.study.resources import PROCESS_GB, image_cost
from connflow.study.settings import Settings


@dataclass
class RunPlan:
    """What will be done to one run. Strategies are keyed by name."""

    run: Run
    strategies: dict[str, Denoising] = field(default_factory=dict)
    """With every "auto" that the run's files decide made explicit."""
    failures: dict[str, str] = field(default_factory=dict)
    exclusions: dict[str, str] = field(default_factory=dict)
    """Those that can be foreseen; components from the image may add to them."""
    compcor: CompCor | None = None
    """Set if CompCor is computed from the image."""
    censoring: Denoising | None = None
    """Decides which volumes CompCor sees."""
    mem_gb: float = PROCESS_GB
    seconds: float = 0.0
    """Roughly how long reading the image takes."""
    regions: tuple[str, ...] = ()
    """Of supplied signals."""
    quality: dict[str, Any] = field(default_factory=dict)

    def fail(self, reason: str, strategies: list[Denoising]) -> None:
        self.strategies, self.failures = {}, dict.fromkeys((strategy.name for strategy in strategies), reason)


def plan_runs(
    runs: list[Run], settings: Settings, strategies: list[Denoising], regions: pd.DataFrame | None, problems: Problems
) -> list[RunPlan]:
    plans = [RunPlan(run) for run in runs]
    for plan in plans:
        try:
            _plan_run(plan, settings, strategies, regions, problems)
        except InputError as error:
            plan.fail(" ".join(error.problems), strategies)
    odd = odd_regions({plan.run.name: plan.regions for plan in plans if plan.regions})
    for plan in (plan for plan in plans if plan.run.name in odd):
        plan.fail(f"{plan.run.files['timeseries']} {odd[plan.run.name]}", strategies)
    return plans


def _plan_run(
    plan: RunPlan, settings: Settings, strategies: list[Denoising], regions: pd.DataFrame | None, problems: Problems
) -> None:
    run, local = plan.run, Problems()
    local.errors += run.problems
    confounds, n_volumes = None, 0
    if "confounds" in run.files:
        with local.collect():
            confounds = read_confounds(run.files["confounds"])
    with local.collect():
        if "bold" in run.files:
            n_volumes = _check_images(plan, settings, problems)
        elif path := run.files.get("timeseries"):
            expected = None if confounds is None else len(confounds.values)
            signals = load_array(path) if path.suffix == ".npz" else read_signals(path, regions, expected)
            n_volumes, plan.regions = len(signals.values), tuple(sorted(signals.columns))
    local.raise_errors()
    assert run.repetition_time

    tissues = [tissue for tissue, role in TISSUE_MASKS.items() if role in run.files]
    if "bold" in run.files and _wants_compcor(settings.denoising, strategies, confounds, tissues):
        plan.compcor = settings.compcor
    motion, preview = Confounds.of(confounds).framewise_displacement(), None
    if plan.compcor:
        plan.censoring = next(
            (strategy for strategy in strategies if strategy.needs_image(confounds)), settings.denoising
        )
        preview = plan.compcor.preview(plan.censoring.volumes(confounds, n_volumes)[1], tissues)
    for strategy in strategies:
        try:
            denoiser = strategy.prepare(
                n_volumes, repetition_time=run.repetition_time, confounds=confounds, compcor=preview
            )
        except InputError as error:
            plan.failures[strategy.name] = " ".join(error.problems)
            continue
        if reason := strategy.exclusion(denoiser, denoiser.degrees_of_freedom(run.band)):
            plan.exclusions[strategy.name] = reason
        plan.quality = quality_measures(denoiser, motion, None)
        plan.strategies[strategy.name] = strategy.replace(
            dummy_scans=strategy.dummy_scans if confounds else denoiser.n_dropped,
            fd_thresh=0.0 if motion is None else strategy.fd_thresh,
            compcor_source=denoiser.compcor_source or strategy.compcor_source,
        )


def _wants_compcor(
    shared: Denoising, strategies: list[Denoising], confounds: LabeledArray | None, tissues: list[str]
) -> bool:
    """Components are also computed when a later strategy could want them, which spares it a read of the image."""
    if shared.compcor_source == "image" or any(strategy.needs_image(confounds) for strategy in strategies):
        return True
    return bool(tissues) and shared.compcor_source == "auto" and not Confounds.of(confounds).components


def _check_images(plan: RunPlan, settings: Settings, problems: Problems) -> int:
    run = plan.run
    bold = Image(run.files["bold"])
    bold.check_is_series()
    if "mask" in run.files:
        bold.check_same_grid(Image(run.files["mask"]))
    for role in run.files.keys() & TISSUE_MASKS.values():
        Image(run.files[role])
    header = bold.header_repetition_time
    if run.repetition_time and not np.isclose(header, run.repetition_time, rtol=1e-3):
        problems.note(
            f"Some image headers give a repetition time of {header:g} s where the sidecar or manifest gives "
            f"{run.repetition_time:g} s; the latter is used."
        )
    plan.mem_gb, plan.seconds = image_cost(bold.n_voxels, bold.n_volumes)
    limit = settings.execution.mem_mb
    if limit and plan.mem_gb * 1024 > limit:
        raise InputError(
            f"Reading {bold.path} needs about {plan.mem_gb * 1024:.0f} MB, but --mem-mb is {limit}; raise it."
        )
    return bold.n_volumes


def odd_regions(regions: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """The runs whose sorted region names do not go with the others', each with the end of a sentence.

    Named regions may be absent from a run. Numbered ones may not: which one is missing would be a guess.
    """
    odd = {}
    for usual, _ in Counter(regions.values()).most_common(1):
        for name, own in ((name, own) for name, own in regions.items() if own != usual):
            by_position = set(own) == {str(number + 1) for number in range(len(own))}
            if by_position or 2 * len(set(usual) & set(own)) < len(usual):
                odd[name] = (
                    f"has {len(own)} regions ({listing(own, 3)}), but most runs have {len(usual)} "
                    f"({listing(usual, 3)}). Check that time runs down the rows, or give --regions."
                )
    return odd
