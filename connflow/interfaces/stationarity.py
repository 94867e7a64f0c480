"""The stationarity test."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from connflow.errors import InputError
from connflow.interfaces.base import (
    Interface,
    OutputSpec,
    Results,
    from_inputs,
    input_file,
    memory_limit,
    output_file,
    parameters_of,
    traits,
)
from connflow.interfaces.cohort import CohortInputSpec, Runs
from connflow.io.arrays import load_array
from connflow.methods.dynamics.rows import Memory
from connflow.methods.dynamics.states import States
from connflow.methods.dynamics.stationarity import StationarityFit, StationarityTest
from connflow.methods.dynamics.windows import SlidingWindow


@parameters_of(StationarityTest)
class _RunStationarityTestInputSpec(CohortInputSpec):
    design = traits.List(traits.Either(None, input_file()), desc="For each run, its confounds, or None.")
    repetition_time = traits.Float(desc="In seconds; signals from Denoise know their own.")
    windows = traits.Dict(hash_files=False, desc="The keys of sliding_window.")
    states = traits.Dict(hash_files=False, desc="The keys of states. Without them, only the windows are tested.")
    mem_mb = memory_limit()


class _RunStationarityTestOutputSpec(OutputSpec):
    results = output_file("Each statistic of the cohort against its surrogates.")
    edges = output_file("The same for each edge's variability.")
    by_run = output_file("The same for each run's variability.")
    null = output_file("Surrogates x statistics.")
    centroids = output_file("Those of the data and of the first surrogates; absent without states.")
    measures = traits.List(output_file(), desc="Each run's variability over that of its surrogates.")


class RunStationarityTest(Interface):
    """Compare the dynamics of a cohort with those of stationary surrogates."""

    input_spec = _RunStationarityTestInputSpec
    output_spec = _RunStationarityTestOutputSpec

    def _compute(self, folder: Path) -> Results:
        runs, states = Runs(self.inputs), self._value("states")
        designs = self._value("design") or [None] * len(self.inputs.timeseries)
        if len(designs) != len(self.inputs.timeseries):
            raise InputError(f"design needs a file, or None, for each of the {len(self.inputs.timeseries)} runs.")

        def compute(*arguments: Any, **options: Any) -> StationarityFit:
            """With every entity of a run in its row, not just the participant."""
            fit = from_inputs(StationarityTest, self.inputs).compute(*arguments, **options)
            tested = runs.table[["Excluded" not in own.metadata for own in fit.measures]].fillna("n/a")
            return fit._replace(
                by_run=replace(
                    fit.by_run,
                    axes=("run", "statistic"),
                    labels={"run": pd.MultiIndex.from_frame(tested), "statistic": fit.by_run.columns},
                )
            )

        return runs.fit(
            compute,
            "results",
            each=5,
            repetition_time=self._value("repetition_time"),
            designs=[designs[at] and load_array(designs[at]) for at in runs.table.index],
            windows=SlidingWindow.from_settings(self._value("windows", {})),
            states=None if states is None else States.from_settings(states),
            memory=Memory(self._value("mem_mb"), folder),
        )
