"""The windows of many runs as one table: one order of edges, one step in seconds, and one rule for what is missing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from annotated_types import Ge

from connflow.errors import InputError, counted, listing
from connflow.labeled import Array, LabeledArray
from connflow.methods.cohort import MOST_MISSING, person_numbers, run_names
from connflow.methods.dynamics.models import check_run
from connflow.methods.dynamics.rows import Memory, Rows
from connflow.methods.dynamics.series import as_square, present_windows
from connflow.parameters import Positive

Step = Annotated[float, Ge(0.1)]
Span = Literal["shortest", "whole"] | Positive
_SHARED = ("Atlas", "AtlasChecksum", "Space", "Regions", "Strategy", "Filter", "Scale", "RelationshipMeasure")
MISSING_PROSE = (
    f"Regions missing in over {MOST_MISSING:.0%} of participants were dropped; a run that lacks other regions was "
    "described from the edges that it has."
)


class Deferred(NamedTuple):
    """One run's windows, whose values are read only when they are needed."""

    metadata: dict[str, Any]
    load: Callable[[], LabeledArray]


@dataclass(frozen=True, eq=False)
class PlacedRun:
    about: dict[str, Any]
    times: Array
    """The middle of each window at the common step, in seconds."""
    present: Array
    rows: slice
    """Of the table, which holds the windows that are present."""
    edges: Array
    """For each column of the table, the run's own edge; or -1 if it lacks that."""
    positions: Array
    """Of each present window among the run's own; between two, they are blended."""

    @property
    def breaks(self) -> Array:
        """For each present window, whether it follows no other."""
        return np.diff(np.flatnonzero(self.present), prepend=-2) > 1

    @property
    def confounding(self) -> dict[str, Any]:
        return {"Confounding": self.about.get("Confounding", {})}

    def over_time(self, values: Array, columns: list[str], **metadata: Any) -> LabeledArray:
        """A row of `values` for each present window, as windows x (time, `columns`)."""
        table = np.full((len(self.times), 1 + len(columns)), np.nan)
        table[:, 0], table[self.present, 1:] = self.times.round(6), values
        return LabeledArray(table, ("window", "column"), {"column": pd.Index(["time", *columns])}, metadata)


class WindowStack:
    """`like`, a saved model of ... x regions x regions, fixes the regions and, by default, the step."""

    def __init__(
        self,
        windows: Sequence[LabeledArray | Deferred],
        participants: Sequence[str] | None,
        step: float | None,
        memory: Memory,
        like: LabeledArray | None = None,
    ) -> None:
        if not isinstance(windows, Sequence):
            raise InputError("Give a list with each run's windows.")
        self.people, self.names = person_numbers(participants, len(windows)), run_names(participants, len(windows))
        abouts = [getattr(run, "metadata", {}) for run in windows]
        for name, about in zip(self.names, abouts, strict=True):
            check_run(name, about, self.names[0], abouts[0], like)
        self._first, self._is_saved = abouts[0], like is not None
        self._steps = sorted({about["WindowStep"] for about in abouts})
        self.step: float = step or (like.metadata["WindowStep"] if like else self._steps[-1])
        self.regions = like.columns if like else pd.Index(abouts[0]["EdgeRegions"])
        has = np.array([~self.regions.isin(about["MissingRegions"]) for about in abouts])
        self._n_lacking = pd.DataFrame(~has).groupby(self.people).any().sum().to_numpy()
        self.kept = self._n_lacking / (self.people.max() + 1) <= MOST_MISSING
        if like:
            self.kept = np.isfinite(like.values[0]).any(axis=0)
        if (counts := has[:, self.kept].sum(axis=1)).min() < 2:
            raise InputError(
                f"{self.names[counts.argmin()]} has fewer than 2 of the regions that are present in "
                f"{1 - MOST_MISSING:.0%} of the people; leave out the runs with poor coverage."
            )
        self.runs: list[PlacedRun] = []
        edges: dict[Any, Array] = {}
        for about, own in zip(abouts, has, strict=True):
            if (layout := (*about["EdgeRegions"], own.tobytes())) not in edges:
                edges[layout] = self._edges(pd.Index(about["EdgeRegions"]), own)
            self.runs.append(self._place(about, edges[layout], self.runs[-1].rows.stop if self.runs else 0))
        self.rows = Rows.empty(self.runs[-1].rows.stop, len(self.runs[0].edges), memory)
        self._fill(windows)

    def _edges(self, own: pd.Index, has: Array) -> Array:
        places = np.where(has, own.get_indexer(self.regions), -1)[self.kept]
        low, high = np.sort([places[side] for side in np.triu_indices(len(places), 1)], axis=0)
        return np.where(low < 0, -1, low * (2 * len(own) - low - 3) // 2 + high - 1)

    def _place(self, about: dict[str, Any], edges: Array, top: int) -> PlacedRun:
        own, stride = present_windows(about), self.step / about["WindowStep"]
        # The grid starts at a window that is there, so that every run keeps at least one.
        first = int(own.argmax())
        counts = np.arange(-int(first / stride + 1e-6), int((len(own) - 1 - first) / stride + 1e-6) + 1)
        positions = (first + stride * counts).round(5).clip(0, len(own) - 1)
        times = about["WindowStart"] + about["WindowStep"] * positions
        if about["WindowLength"] < 2 * about["WindowStep"]:  # a blend of windows that hardly overlap would be smoother
            positions = np.floor(positions + 0.5)
        low, high = np.floor(positions).astype(int), np.ceil(positions).astype(int)
        gaps = np.concatenate([[0], np.cumsum(~own)])
        present = gaps[high + 1] == gaps[low]
        present[1:] &= ~present[:-1] | (gaps[high[1:] + 1] == gaps[low[:-1]])  # a step must not leap a short gap
        return PlacedRun(about, times, present, slice(top, top + int(present.sum())), edges, positions[present])

    def _fill(self, windows: Sequence[LabeledArray | Deferred]) -> None:
        """An edge that a run lacks gets the mean of the others. That touches only what is learned across runs."""
        table, incomplete = self.rows.values, [run for run in self.runs if run.edges.min() < 0]
        sums, counts = np.zeros((2, table.shape[1]))
        for name, run, source in zip(self.names, self.runs, windows, strict=True):
            values, rows = (source.load() if isinstance(source, Deferred) else source).values, table[run.rows]
            same = np.array_equal(run.edges, np.arange(values.shape[1]))
            for row, position in zip(rows, run.positions.tolist(), strict=True):
                window, part = values[int(position)], position % 1
                window = window + part * (values[int(position) + 1] - window) if part else window
                row[:] = window if same else window[run.edges]
            total, has = rows.sum(axis=0), run.edges >= 0
            if not np.isfinite(total[has]).all():
                raise InputError(f"The windows of {name} have missing values that their metadata do not name.")
            sums, counts = sums + np.where(has, total, 0), counts + has * len(rows)
            self.rows.release()
        for run in incomplete:
            table[run.rows, run.edges < 0] = (sums / np.maximum(counts, 1))[run.edges < 0]
            self.rows.release()

    @property
    def breaks(self) -> Array:
        return np.concatenate([run.breaks for run in self.runs])

    @property
    def row_people(self) -> Array:
        return np.repeat(self.people, [len(run.positions) for run in self.runs])

    def own(self, run: PlacedRun) -> Array:
        """A copy of the run's windows, with NaN for the edges that it lacks."""
        values = self.rows.values[run.rows].copy()
        values[:, run.edges < 0] = np.nan
        self.rows.release()
        return values

    def common_length(self, span: str | float, like: LabeledArray | None) -> int | None:
        """How many windows every run is compared on.

        Runs under half the median have no say, and get no value; but at most a tenth of all, or one.
        """
        if not isinstance(span, str):
            return max(int(span / self.step + 0.5), 1)
        if span == "whole":
            return None
        if like and like.metadata["WindowStep"] == self.step:
            return like.metadata["CommonWindows"]
        counts = np.sort([len(run.positions) for run in self.runs])
        n_outliers = min(int(np.sum(counts < np.median(counts) / 2)), max(len(counts) // 10, 1))
        return int(counts[n_outliers])

    def as_matrices(self, edges: Array, axis: str, names: list[str], **metadata: Any) -> LabeledArray:
        """Names x columns of the table, as names x regions x regions."""
        size, kept = len(self.regions), np.flatnonzero(self.kept)
        values = np.full((len(edges), size, size), np.nan, edges.dtype)
        values[:, kept[:, None], kept] = as_square(edges, len(kept))
        labels = {axis: pd.Index(names), "region": self.regions}
        return LabeledArray(values, (axis, "region", "region"), labels, self.shared() | metadata)

    def one_by_one(self, matrices: LabeledArray) -> list[LabeledArray]:
        """A matrix for each of the numbered things along the first axis."""
        axis, labels = matrices.axes[0], {"region": self.regions}
        return [
            LabeledArray(values, ("region", "region"), labels, self.shared() | {"Group": {axis: str(number)}})
            for number, values in enumerate(matrices.values, 1)
        ]

    def as_edges(self, matrices: LabeledArray) -> Array:
        kept = np.flatnonzero(self.kept)
        sources, targets = np.triu_indices(len(kept), 1)
        return np.ascontiguousarray(matrices.values[:, kept[sources], kept[targets]])

    def shared(self, *keys: str) -> dict[str, Any]:
        """The metadata that hold for all runs; or only these."""
        return {key: self._first[key] for key in keys or _SHARED if key in self._first}

    def describe(self, common: int | None, measures: str) -> dict[str, Any]:
        """Metadata for what was learned across the runs. `measures` are those that use `common` windows."""
        counts = np.array([len(run.positions) for run in self.runs])
        return {
            "Windowing": self._first["Windowing"],
            "WindowStep": self.step,
            "CommonWindows": common,
            "NumberOfParticipants": int(self.people.max() + 1),
            "NumberOfRuns": len(self.runs),
            "NumberOfWindows": len(self.rows),
            "DroppedRegions": list(self.regions[~self.kept]),
            "Notes": [*self._remarks(), *self._length_remarks(counts, common, measures)],
        }

    def _remarks(self) -> Iterator[str]:
        if self._steps != [self.step]:
            steps = listing(f"{step:g}" for step in self._steps)
            yield f"Windows with steps of {steps} s were all put on one step of {self.step:g} s."
        if not self.kept.all():
            why = "as in the saved model" if self._is_saved else f"as over {MOST_MISSING:.0%} of the people lack them"
            yield f"Dropped, {why}: {listing(self.regions[~self.kept], 30)}."
        if (rare := self.kept & (self._n_lacking > 0)).any():
            yield f"Some runs lack {listing(self.regions[rare], 30)}, and are described from their other edges."

    def _length_remarks(self, counts: Array, common: int | None, measures: str) -> Iterator[str]:
        if common and (counts != common).any():
            yield (
                f"Runs have {counts.min()} to {counts.max()} windows, so {measures} are measured on {common} "
                f"({common * self.step:g} s)."
            )
        elif measures and np.ptp(counts):
            yield f"Runs have {counts.min()} to {counts.max()} windows, and {measures} grow with that number."
        if common and (short := np.flatnonzero(counts < common)).size:
            whose = listing(dict.fromkeys(self.names[at] for at in short))
            yield f"{counted(len(short), 'run')} had fewer, and got n/a there ({whose}); a shorter span would use them."
