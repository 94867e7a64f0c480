"""Connectivity states: k-means on the windows of everybody."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from annotated_types import Ge, Le
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from connflow.errors import InputError, counted
from connflow.labeled import Array, LabeledArray, table_of
from connflow.methods.dynamics.kmeans import Clustering, Space
from connflow.methods.dynamics.models import check_model, check_regions, regions_of
from connflow.methods.dynamics.rows import Memory, Rows, complete_part, fitted_part, plain_rows, widened
from connflow.methods.dynamics.search import Search, find_elbow
from connflow.methods.dynamics.stack import Deferred, Span, Step, WindowStack
from connflow.methods.dynamics.state_tables import StateTables, state_names
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Iterations, Method, NonNegative, Seed

NOT_CONVERGED = "k-means did not converge; raise max_iter."
Starts = Annotated[int, Ge(1), Le(1000)]


class StateFit(NamedTuple):
    model: LabeledArray
    """States x regions x regions: the centroids, with all that is needed to label new people."""
    centroids: list[LabeledArray]
    """The same, as a matrix for each state."""
    summary: LabeledArray
    elbow: LabeledArray | None
    pooled_transitions: LabeledArray
    sequences: LabeledArray
    measures: list[LabeledArray]
    """This and the rest have an item for each run."""
    sequence: list[LabeledArray]
    transitions: list[LabeledArray]
    connectivity: list[LabeledArray]


class Found(NamedTuple):
    clustering: Clustering
    curve: Array | None
    search: Search


class States(Method):
    """Recurring patterns of windowed connectivity, by k-means, and how each person moves among them.

    States are numbered from the most frequent to the least. `fit` and `predict` work on plain windows x edges;
    `compute` takes runs, and gives all measures.
    """

    n_states: Annotated[int, Ge(2), Le(50)] | Literal["elbow"] = 5
    """How many states; "elbow" chooses by the elbow criterion."""
    max_states: Annotated[int, Ge(4), Le(50)] = 10
    """The most that "elbow" tries."""
    distance: Literal["l1", "l2", "correlation"] = "l1"
    """Between windows. Under "l1" a centroid is a median, and otherwise a mean."""
    n_init: Starts = 20
    """Starts on the exemplars, the windows of locally greatest variance. The best goes on to all windows."""
    max_iter: Iterations = 1000
    """The most iterations of one k-means."""
    step: Step | None = None
    """The one step of all runs, in seconds. By default the longest that any run's windows have."""
    span: Span = "shortest"
    """Dwell times and transition matrices are measured on stretches as long as the shortest run, or of so many
    seconds. "whole" takes each run whole, which makes them grow with its length."""
    min_time: NonNegative = 0.0
    """A person's connectivity in a state is missing unless they spend this many seconds in it."""
    n_splits: Annotated[int, Ge(0), Le(1000)] = 5
    """How often the people are halved, to see how well the centroids repeat."""
    random_state: Seed = 0
    """Seed of the starts and the splits. In a study it defaults to --random-seed."""

    def find(self, rows: Rows, breaks: Array, n_threads: int, start: Array | None = None) -> Found:
        if self.distance == "correlation" and rows.values.shape[1] < 3:
            raise InputError('distance: windows of under 3 edges cannot be correlated; use "l1".')
        search, curve = Search(Space(rows, self.distance), breaks, self.max_iter, self.random_state, n_threads), None
        if start is not None:
            found = search.space.cluster(start, self.max_iter)
        elif isinstance(self.n_states, int):
            found = search.states(self.n_states, self.n_init)
        else:
            curve = search.elbow_curve(self.max_states, self.n_init)
            found = search.states(find_elbow(curve[:, 0]), self.n_init)
        order = np.lexsort([-found.centres.mean(axis=1), -np.bincount(found.labels)])
        ranked = found.centres[order], np.argsort(order)[found.labels], found.costs[:, order]
        return Found(Clustering(*ranked, found.n_iterations, found.converged), curve, search)

    @one_blas_thread()
    def fit(self, windows: Any, y: None = None, *, init: Any = None, n_threads: int = 1) -> Self:
        """Windows x edges, or a list of them; `init` are centroids to start from.

        Sets `labels_` (from 0, and -1 for a missing window), `cluster_centers_` (NaN for an edge that some window
        lacks), `inertia_`, `n_states_`, `n_iter_`, `converged_`, and `elbow_curve_`: for 1, 2, ... states, the
        mean cost and GIFT's index.
        """
        self.check_parameters()
        table, present, breaks = plain_rows(windows)
        rows, columns = complete_part(table, present)
        self.regions_, init = regions_of(windows), None if init is None else np.asarray(init, float)
        if init is not None and (np.shape(init)[1:] != columns.shape or not np.isfinite(init[:, columns]).all()):
            raise InputError(f"init needs a row of {len(columns)} edges for each state.")
        found, self.elbow_curve_, _ = self.find(rows, breaks, n_threads, None if init is None else init[:, columns])
        self.labels_ = np.full(len(table), -1)
        self.labels_[present] = found.labels
        self.cluster_centers_, self.inertia_ = widened(found.centres, columns), found.objective
        self.n_states_, self.n_iter_, self.converged_ = len(found.centres), found.n_iterations, found.converged
        if not found.converged:
            warnings.warn(NOT_CONVERGED, ConvergenceWarning, stacklevel=3)
        return self

    def transform(self, windows: Any) -> Array:
        """Windows x states: the L1 distance, the squared L2 distance, or 1 - r; on the edges that both have."""
        check_is_fitted(self)
        check_regions(windows, self.regions_)
        return costs_of(windows, self.cluster_centers_, self.distance)

    def predict(self, windows: Any) -> Array:
        """The nearest state of each window, or -1 for a missing one."""
        costs = self.transform(windows)
        return np.where(np.isnan(costs[:, 0]), -1, costs.argmin(axis=1))

    @one_blas_thread()
    def compute(
        self,
        windows: Sequence[LabeledArray | Deferred],
        *,
        participants: Sequence[str] | None = None,
        pools: Sequence[Any] | None = None,
        model: LabeledArray | None = None,
        memory: Memory | None = None,
        n_threads: int = 1,
    ) -> StateFit:
        """Each run's windows in; with the `model` of an earlier fit, they are only labelled.

        Runs with the same key in `pools`, by default the participant, share their connectivity in each state.
        """
        self.check_parameters()
        check_model(model, "state")
        if model and self.n_states not in (States.n_states, len(model.values)):
            raise InputError(f"n_states is {self.n_states}, but the saved model has {len(model.values)}; leave it out.")
        stack = WindowStack(windows, participants, self.step, memory or Memory(), model)
        common = stack.common_length(self.span, model)
        about, curve, agreement = stack.describe(common, "dwell times and transition matrices"), None, None
        if model:
            centres, about["Distance"] = stack.as_edges(model), model.metadata["Distance"]
        else:
            found, curve, search = self.find(stack.rows, stack.breaks, n_threads)
            centres = found.centres
            agreement = search.split_halves(centres, stack.row_people, self.n_splits, self.n_init)
            about |= {"Distance": self.distance, "Objective": found.objective, "Converged": found.converged}
            about["Notes"] += [NOT_CONVERGED] * (not found.converged)
        labels = [costs_of(stack.own(run), centres, about["Distance"]).argmin(axis=1) for run in stack.runs]
        tables, names = StateTables(stack, labels, len(centres), common), state_names(len(centres))
        summary = tables.summary(agreement)
        about["Summary"] = _sentence(about, summary, "saved " if model else "", curve is not None)
        fitted = stack.as_matrices(centres, "state", names, **about)
        return StateFit(
            fitted,
            stack.one_by_one(fitted),
            summary,
            None if curve is None else _elbow_table(curve, len(centres)),
            tables.pooled_transitions(),
            tables.all_sequences(),
            tables.measures(),
            tables.sequences(),
            tables.transitions(),
            tables.connectivity(stack.people.tolist() if pools is None else pools, self.min_time),
        )


def costs_of(windows: Any, centres: Array, distance: str) -> Array:
    rows, present, columns = fitted_part(windows, centres)
    costs = np.full((len(present), len(centres)), np.nan)
    costs[present] = Space(rows, distance).costs(centres[:, columns])
    return costs


def _elbow_table(curve: Array, chosen: int) -> LabeledArray:
    counts = np.arange(1, len(curve) + 1)
    columns = {"n_states": counts, "cost": curve[:, 0], "gift_index": curve[:, 1], "chosen": counts == chosen}
    return table_of(columns, "trial", None, {})


def _sentence(about: dict[str, Any], summary: LabeledArray, kind: str, by_elbow: bool) -> str:
    shares = ", ".join(f"{share:.0%}" for share in summary["fraction"])
    text = (
        f"{len(summary.values)} {kind}states{', chosen by the elbow,' * by_elbow} take {shares} of the time in "
        f"{counted(about['NumberOfParticipants'], 'participant')}."
    )
    if "split_half_r" in summary.columns and np.isfinite(halves := summary["split_half_r_specific"]).all():
        text += (
            f" Between halves of them, what sets a state apart repeats at r = {halves.min():.2f} to {halves.max():.2f}."
        )
    return text
