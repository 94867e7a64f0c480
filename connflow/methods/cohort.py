"""Runs that are fitted together: one order of regions, and one rule for those that are missing."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connflow.errors import InputError, counted, listing
from connflow.labeled import Array, LabeledArray
from connflow.methods.estimators import UsableRun
from connflow.methods.features import check_alike
from connflow.methods.gaussian import check_length

MOST_MISSING = 0.05
MISSING_PROSE = (
    f"Regions missing in over {MOST_MISSING:.0%} of participants were dropped; other missing regions were treated as "
    "uncorrelated, and their edges were left out of that participant's result."
)


class JointFit(NamedTuple):
    model: LabeledArray
    """What was learned across runs."""
    matrices: list[LabeledArray]
    """One for each run."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say whose run an `InputError` is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def run_names(participants: Sequence[str] | None, n_runs: int) -> list[str]:
    return list(participants) if participants is not None else [f"run {at + 1}" for at in range(n_runs)]


def person_numbers(participants: Sequence[str] | None, n_runs: int) -> Array:
    """0, 1, ... for each run's person. Without `participants`, every run is another person."""
    if not n_runs:
        raise InputError("There are no runs to fit.")
    if participants is not None and len(participants) != n_runs:
        raise InputError(f"There are {n_runs} runs but {len(participants)} participants; name one for each run.")
    return np.arange(n_runs) if participants is None else pd.factorize(pd.Series(list(participants)))[0]


def person_weights(participants: Sequence[str] | None, n_runs: int) -> Array:
    """A weight for each run, so that every person counts the same. They sum to 1."""
    people = person_numbers(participants, n_runs)
    return 1 / np.bincount(people)[people] / (people.max() + 1)


class Cohort:
    """`runs` cover only the kept regions. `like`, a matrix from an earlier cohort, fixes which those are."""

    def __init__(
        self, data: Sequence[Any], estimator: str, participants: Sequence[str] | None, like: LabeledArray | None = None
    ) -> None:
        self.people, self.weights = person_numbers(participants, len(data)), person_weights(participants, len(data))
        self.names = run_names(participants, len(data))
        self.runs: list[UsableRun] = []
        for at, run in enumerate(data):
            with self.blaming(at):
                self.runs.append(UsableRun.of(run, estimator))
        self.regions = (like or self.runs[0].source).columns
        self._places = [self._find(at, "the reference" if like else self.names[0]) for at in range(len(data))]
        lacks = np.zeros((self.people.max() + 1, len(self.regions)), bool)
        for person, run, places in zip(self.people, self.runs, self._places, strict=True):
            lacks[person, places] |= ~run.usable
        self.n_people, self._n_lacking = len(lacks), lacks.sum(axis=0)
        self._is_saved = like is not None
        self.kept = np.isfinite(like.values.diagonal()) if like else self._n_lacking / self.n_people <= MOST_MISSING
        if self.kept.sum() < 2:
            raise InputError(
                f"Fewer than 2 regions are present in {1 - MOST_MISSING:.0%} of the people; "
                "leave out the runs with poor coverage."
            )
        self.size = int(self.kept.sum())
        for at, places in enumerate(self._places):
            with self.blaming(at):
                self.runs[at] = self.runs[at].only(self.kept[places])
        among_kept = np.cumsum(self.kept) - 1
        self._slots = [among_kept[places[run.usable]] for run, places in zip(self.runs, self._places, strict=True)]

    def blaming(self, at: int) -> AbstractContextManager[None]:
        return blaming(self.names[at])

    def check_lengths(self, fewest: int) -> None:
        for at, run in enumerate(self.runs):
            with self.blaming(at):
                check_length(run.values, fewest)

    def _find(self, at: int, other: str) -> Array:
        """Where the run's regions are among the cohort's."""
        source = self.runs[at].source
        check_alike(self.runs[0].source, source, lambda: f"{self.names[0]} and {self.names[at]}")
        if source.columns.equals(self.regions):
            return np.arange(len(self.regions))
        if len(odd := source.columns.symmetric_difference(self.regions)) or not source.columns.is_unique:
            raise InputError(
                f"{self.names[at]} and {other} do not have the same regions: they differ in {listing(odd, 5)}. "
                "Use one atlas, or name the columns alike with --regions."
            )
        return self.regions.get_indexer(source.columns)

    def _is_whole(self, at: int) -> bool:
        return np.array_equal(self._slots[at], np.arange(self.size))

    def scores(self) -> list[Array]:
        """Each run's z-scores of the kept regions, with zeros for those that it lacks."""
        filled = []
        for at, run in enumerate(self.runs):
            filled.append(run.values if self._is_whole(at) else np.zeros((len(run.values), self.size)))
            if filled[-1] is not run.values:
                filled[-1][:, self._slots[at]] = run.values
        return filled

    def correlations(self) -> Array:
        """Runs x kept x kept regions, positive definite; a region that a run lacks is uncorrelated."""
        matrices = np.empty((len(self.runs), self.size, self.size))
        for at, run in enumerate(self.runs):
            matrix, details = run.estimate()
            with self.blaming(at):
                run.check_invertible(matrix, details)
            if self._is_whole(at):
                matrices[at] = matrix
            else:
                matrices[at] = np.eye(self.size)
                matrices[at][np.ix_(self._slots[at], self._slots[at])] = matrix
        return matrices

    def own(self, at: int, matrix: Array) -> Array:
        """The part of a kept x kept matrix that is about one run's usable regions, in that run's order."""
        return matrix if self._is_whole(at) else matrix[np.ix_(self._slots[at], self._slots[at])]

    @property
    def dropped(self) -> list[str]:
        return list(self.regions[~self.kept])

    def describe_run(self, at: int) -> dict[str, Any]:
        run = self.runs[at]
        lacking = run.source.columns[~run.usable & self.kept[self._places[at]]]
        return {"DroppedRegions": self.dropped, "UncorrelatedRegions": list(lacking)}

    def describe(self, filled: str = "Treated as uncorrelated where missing, and n/a there") -> dict[str, Any]:
        """Metadata for what was learned across the runs. `filled` says what became of regions that a few lack."""
        counts = pd.Series(self._n_lacking, self.regions)
        dropped, rare = counts[~self.kept], counts[self.kept & (counts > 0)]
        notes = []
        if len(dropped) and self._is_saved:
            notes.append(f"Dropped, as in the saved reference: {listing(dropped.index, 30)}.")
        elif len(dropped):
            notes.append(
                f"Dropped {counted(len(dropped), 'region')} missing in over {MOST_MISSING:.0%} of the "
                f"{self.n_people} people: {_with_counts(dropped)}."
            )
        if len(rare):
            notes.append(f"{filled}: {_with_counts(rare)}.")
        inherited = self.runs[0].source.inherited()
        return {key: inherited[key] for key in inherited if key not in ("RepetitionTime", "DegreesOfFreedom")} | {
            "NumberOfParticipants": self.n_people,
            "NumberOfRuns": len(self.runs),
            "DroppedRegions": self.dropped,
            "UncorrelatedRegions": list(rare.index),
            "Notes": notes,
        }


def _with_counts(counts: pd.Series) -> str:
    return listing((f"{name} (missing in {count})" for name, count in counts.items()), 30)
