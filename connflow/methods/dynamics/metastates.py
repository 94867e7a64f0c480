"""Metastates: each window as a mixture of a few patterns, rounded to signed levels."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from annotated_types import Ge, Le
from sklearn.utils.validation import check_is_fitted

from connflow.errors import counted
from connflow.labeled import Array, LabeledArray, table_of, vector_of
from connflow.methods.dynamics.levels import dynamism, occupation, signed_levels, signed_quartiles
from connflow.methods.dynamics.models import check_model, check_regions, regions_of
from connflow.methods.dynamics.patterns import linear_patterns
from connflow.methods.dynamics.rows import Memory, Rows, complete_part, fitted_part, plain_rows, widened
from connflow.methods.dynamics.stack import Deferred, Span, Step, WindowStack
from connflow.methods.dynamics.states import Starts, States, costs_of
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Method, Positive, Seed

_KINDS = {"hub": "n_hubs", "absorbing": "n_absorbing", "transient": "n_transient"}


class MetastateFit(NamedTuple):
    model: LabeledArray
    """The patterns and, last, the mean window; with all that is needed to describe new people."""
    patterns: list[LabeledArray]
    occupancy: LabeledArray
    measures: list[LabeledArray]
    """This and the rest have an item for each run."""
    levels: list[LabeledArray]
    visited: list[LabeledArray]


class Metastates(Method):
    """Each window as signed quartile levels of a few overlapping patterns, and how widely each run roams among them.

    `fit` and `transform` work on plain windows x edges; `compute` takes runs, and gives all measures.
    """

    basis: Literal["temporal_ica", "spatial_ica", "pca", "kmeans"] = "temporal_ica"
    """How the patterns are found."""
    n_patterns: Annotated[int, Ge(2), Le(20)] = 5
    """How many patterns."""
    signed: bool = True
    """For "kmeans": weights are positive for the nearer centroids and negative for the further. False gives GIFT's,
    which are all positive."""
    n_init: Starts = 10
    """Starts of k-means or ICA."""
    step: Step | None = None
    """The one step of all runs, in seconds. By default the longest that any run's windows have."""
    span: Span = "shortest"
    """Each run is measured on its first windows: as many as the shortest run has, or so many seconds. "whole" takes
    each run whole, which makes every measure grow with its length."""
    hub_visits: Annotated[int, Ge(2)] = 3
    """A hub is a metastate with at least this many separate visits."""
    absorbing_time: Positive = 12.0
    """An absorbing metastate has a stay of at least this many seconds, and of several windows."""
    transient_time: Positive = 6.0
    """A transient metastate has several visits, and none longer than this many seconds."""
    random_state: Seed = 0
    """Seed of the starts. In a study it defaults to --random-seed."""

    def _learn(self, rows: Rows, breaks: Array, n_threads: int) -> tuple[Array, bool]:
        """The patterns with the mean window under them, and whether the fit converged."""
        mean = rows.column_means()
        if self.basis == "kmeans":
            states = States(n_states=self.n_patterns, n_init=self.n_init, random_state=self.random_state)
            found = states.find(rows, breaks, n_threads).clustering
            return np.vstack([found.centres, mean]), found.converged
        patterns, converged = linear_patterns(rows, mean, self.basis, self.n_patterns, self.n_init, self.random_state)
        return np.vstack([patterns, mean]), converged

    @one_blas_thread()
    def fit(self, windows: Any, y: None = None, *, n_threads: int = 1) -> Self:
        """Windows x edges, or a list of them. Sets `components_`, `mean_`, `quartiles_` and `converged_`."""
        self.check_parameters()
        table, present, breaks = plain_rows(windows)
        rows, columns = complete_part(table, present)
        self.regions_ = regions_of(windows)
        learned, self.converged_ = self._learn(rows, breaks, n_threads)
        self.components_, self.mean_ = widened(learned[:-1], columns), widened(learned[-1:], columns)[0]
        self.quartiles_ = signed_quartiles(_weights(rows.values, learned, self.basis, self.signed))
        return self

    def transform(self, windows: Any) -> Array:
        """Windows x patterns of weights."""
        check_is_fitted(self)
        check_regions(windows, self.regions_)
        return _weights(windows, np.vstack([self.components_, self.mean_]), self.basis, self.signed)

    def predict(self, windows: Any) -> Array:
        """Windows x patterns of levels: each row is a metastate. A missing window has zeros."""
        weights = self.transform(windows)
        return np.where(np.isnan(weights), 0, signed_levels(weights, self.quartiles_))

    @one_blas_thread()
    def compute(
        self,
        windows: Sequence[LabeledArray | Deferred],
        *,
        participants: Sequence[str] | None = None,
        model: LabeledArray | None = None,
        memory: Memory | None = None,
        n_threads: int = 1,
    ) -> MetastateFit:
        """Each run's windows in; with the `model` of an earlier fit, its patterns and quartiles are used."""
        self.check_parameters()
        check_model(model, "pattern")
        stack = WindowStack(windows, participants, self.step, memory or Memory(), model)
        common = stack.common_length(self.span, model)
        about = stack.describe(common, "metastates")
        if model:
            learned = stack.as_edges(model)
            about |= {key: model.metadata[key] for key in ("Basis", "Signed", "Quartiles")}
        else:
            learned, about["Converged"] = self._learn(stack.rows, stack.breaks, n_threads)
            about |= {"Basis": self.basis, "Signed": self.signed}
            about["Notes"] += ["The patterns did not converge; raise n_init."] * (not about["Converged"])
        weights = [_weights(stack.own(run), learned, about["Basis"], about["Signed"]) for run in stack.runs]
        quartiles = np.array(about.setdefault("Quartiles", signed_quartiles(np.concatenate(weights)).tolist()))
        levels = [signed_levels(own, quartiles) for own in weights]
        numbers = range(1, len(learned))
        columns = [f"{kind}_{number}" for kind in ("level", "weight") for number in numbers]
        shared = stack.shared("Atlas", "AtlasChecksum", "Strategy") | {
            "WindowStep": stack.step,
            "CommonWindows": common,
        }
        described = [
            self._describe(own[:common], run.breaks[:common], common, shared | run.confounding)
            for run, own in zip(stack.runs, levels, strict=True)
        ]
        occupancy = _occupancy(levels, stack.people, common, shared)
        about["Summary"] = (
            f"{counted(about['NumberOfParticipants'], 'participant')} occupy {len(occupancy.values):,} of the "
            f"{(8 if about['Signed'] or about['Basis'] != 'kmeans' else 4) ** len(numbers):,} metastates of "
            f"{len(numbers)} patterns; the commonest takes {occupancy['fraction'][0]:.2%} of the time."
        )
        fitted = stack.as_matrices(learned, "pattern", [*(f"pattern{number}" for number in numbers), "mean"], **about)
        return MetastateFit(
            fitted,
            stack.one_by_one(fitted)[:-1],
            occupancy,
            [measures for measures, _ in described],
            [
                run.over_time(np.hstack(own), columns, **shared)
                for run, *own in zip(stack.runs, levels, weights, strict=True)
            ],
            [visited for _, visited in described],
        )

    def _describe(
        self, levels: Array, breaks: Array, common: int | None, about: dict[str, Any]
    ) -> tuple[LabeledArray, LabeledArray]:
        """One run's measures, and a row for each metastate that it visits."""
        distinct, counts, n_visits, longest = occupation(levels, breaks)
        seconds = (longest * about["WindowStep"]).round(6)
        columns = _level_columns(distinct) | {
            "fraction": counts / len(levels),
            "n_visits": n_visits,
            "longest_stay": seconds,
            "hub": n_visits >= self.hub_visits,
            "absorbing": (longest > 1) & (seconds >= self.absorbing_time),
            "transient": (n_visits > 1) & (seconds <= self.transient_time),
        }
        measures = dynamism(levels, breaks) | {name: columns[kind].sum() for kind, name in _KINDS.items()}
        if len(levels) < (common or 0):
            measures = dict.fromkeys(measures, np.nan)
        return vector_of(measures, about), table_of(columns, "metastate", None, about)


def _weights(windows: Any, learned: Array, basis: str, signed: bool) -> Array:
    """By least squares; or, for centroids, from the share that each has in a window's summed L1 distances."""
    if basis == "kmeans":
        distances = costs_of(windows, learned[:-1], "l1")
        return (1 / distances.shape[1] if signed else 1) - distances / distances.sum(axis=1, keepdims=True)
    rows, present, columns = fitted_part(windows, learned)
    weights, projection = np.full((len(present), len(learned) - 1), np.nan), np.linalg.pinv(learned[:-1, columns])
    weights[present] = rows.values @ projection.astype(rows.values.dtype) - learned[-1, columns] @ projection
    return weights


def _level_columns(levels: Array) -> dict[str, Array]:
    return {f"level_{number}": column for number, column in enumerate(levels.T, 1)}


def _occupancy(levels: list[Array], people: Array, common: int | None, about: dict[str, Any]) -> LabeledArray:
    """A row for each metastate that anybody visits, the most occupied first."""
    distinct, labels = np.unique(np.concatenate([own[:common] for own in levels]), axis=0, return_inverse=True)
    owners = pd.Series(np.repeat(people, [len(own[:common]) for own in levels])).groupby(labels.ravel())
    order = np.argsort(-owners.size().to_numpy(), kind="stable")
    columns = {"fraction": owners.size() / labels.size, "n_participants": owners.nunique()}
    ranked = {name: column.to_numpy()[order] for name, column in columns.items()}
    return table_of(_level_columns(distinct[order]) | ranked, "metastate", None, about)
