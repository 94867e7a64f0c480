"""States and metastates of a cohort's windows, and states by label."""

from functools import partial
from pathlib import Path
from typing import Any

from connflow.interfaces.base import (
    InputSpec,
    Interface,
    OutputSpec,
    Results,
    from_inputs,
    input_file,
    memory_limit,
    output_file,
    parameters_of,
    thread_count,
    traits,
)
from connflow.interfaces.cohort import Runs
from connflow.interfaces.features import run_list
from connflow.io.arrays import load_array, load_metadata
from connflow.io.events import read_events
from connflow.methods.cohort import blaming
from connflow.methods.dynamics.metastates import Metastates
from connflow.methods.dynamics.occupancy import StateOccupancy, excess
from connflow.methods.dynamics.rows import Memory
from connflow.methods.dynamics.stack import Deferred
from connflow.methods.dynamics.states import States


class _WindowsInputSpec(InputSpec):
    windows = traits.List(input_file(), mandatory=True, desc="Each run's windows.")
    runs = run_list("Without it, each file is another person.")
    model = input_file("The model of an earlier fit, to apply instead of learning one.")
    num_threads = thread_count()
    mem_mb = memory_limit()


def _deferred(path: str) -> Any:
    """Together, the runs' windows may not fit in memory."""
    about = load_metadata(Path(path))
    return load_array(path, allow_excluded=True) if "Excluded" in about else Deferred(about, partial(load_array, path))


class _FitsWindows(Interface):
    def _options(self, folder: Path) -> dict[str, Any]:
        return {"model": self._read("model", load_array), "memory": Memory(self._value("mem_mb"), folder)}


def _each(desc: str) -> Any:
    return traits.List(output_file(), desc=desc)


@parameters_of(States)
class _FitStatesInputSpec(_WindowsInputSpec):
    pass


class _FitStatesOutputSpec(OutputSpec):
    model = output_file("States x regions x regions, with all that is needed to label new people.")
    centroids = _each("A matrix for each state.")
    summary = output_file("Each state's mean fraction and dwell time, and its split-half reproducibility.")
    elbow = output_file("The elbow curve; absent if the number of states was given.")
    pooled_transitions = output_file("States x states, from all runs' steps.")
    sequences = output_file("Runs x windows.")
    measures = _each("Each run's fractions, dwell times and transitions per minute.")
    sequence = _each("Each run's state in each window.")
    transitions = _each("Each run's transition probabilities.")
    connectivity = _each("For each run, its participant's connectivity in each state, within the session and task.")


class FitStates(_FitsWindows):
    """Cluster everybody's windows into states, and measure each run."""

    input_spec = _FitStatesInputSpec
    output_spec = _FitStatesOutputSpec

    def _compute(self, folder: Path) -> Results:
        runs = Runs(self.inputs, self.inputs.windows, _deferred)
        pools = list(runs.table.filter(["participant_id", "session", "task"]).fillna("").itertuples(index=False))
        return runs.fit(from_inputs(States, self.inputs).compute, "model", each=6, pools=pools, **self._options(folder))


@parameters_of(Metastates)
class _FitMetastatesInputSpec(_WindowsInputSpec):
    pass


class _FitMetastatesOutputSpec(OutputSpec):
    model = output_file("The patterns and the mean window, with all that is needed to describe new people.")
    patterns = _each("A matrix for each pattern.")
    occupancy = output_file("Each metastate's share of all windows.")
    measures = _each("Each run's measures of dynamism.")
    levels = _each("Each run's levels and weights in each window.")
    visited = _each("Each run's metastates, with their occupancy and visits.")


class FitMetastates(_FitsWindows):
    """Find patterns in everybody's windows, and measure each run's path through their levels."""

    input_spec = _FitMetastatesInputSpec
    output_spec = _FitMetastatesOutputSpec

    def _compute(self, folder: Path) -> Results:
        runs = Runs(self.inputs, self.inputs.windows, _deferred)
        return runs.fit(from_inputs(Metastates, self.inputs).compute, "model", each=3, **self._options(folder))


@parameters_of(StateOccupancy)
class _MeasureOccupancyInputSpec(InputSpec):
    sequence = input_file("One run's sequence, from FitStates.", mandatory=True)
    events = input_file("Its BIDS events, or a table with a label for each volume.", mandatory=True)


class _MeasureOccupancyOutputSpec(OutputSpec):
    occupancy = output_file("Labels x states: the share of each label's time.")
    excess = output_file("The same, less each state's share of the whole run.")


class MeasureOccupancy(Interface):
    """How one run's time under each label is divided among the states."""

    input_spec = _MeasureOccupancyInputSpec
    output_spec = _MeasureOccupancyOutputSpec

    def _compute(self, folder: Path) -> Results:
        method, sequence = from_inputs(StateOccupancy, self.inputs), load_array(self.inputs.sequence)
        events = read_events(Path(self.inputs.events), method.column or ())
        with blaming(self.inputs.events):
            occupancy = method.compute(sequence, events)
        return {"occupancy": occupancy, "excess": excess(occupancy)}
