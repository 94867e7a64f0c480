"""The tangent space: each run's connectome as its residual from the group's Riemannian mean."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from connflow.errors import InputError, counted
from connflow.labeled import Array, LabeledArray
from connflow.methods.cohort import Cohort, JointFit
from connflow.methods.estimators import UNDIRECTED, EstimatorName, FromCorrelations
from connflow.methods.gaussian import among, padded
from connflow.methods.riemann import geometric_mean, residuals
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Iterations, Tolerance

TANGENT_RESIDUAL = "tangent residual"
FEWEST_PEOPLE = "A tangent reference needs 2 participants or more; for one, give a saved reference."
_MEAN_OF = "Riemannian mean of "
_NOT_CONVERGED = "The Riemannian mean did not converge; raise max_iter."


def is_reference(saved: Any) -> bool:
    return isinstance(saved, LabeledArray) and saved.metadata.get("RelationshipMeasure", "").startswith(_MEAN_OF)


class Tangent(FromCorrelations):
    """The Riemannian mean G of the runs' correlation matrices C, and each run's residual log(G^-1/2 C G^-1/2).

    Each participant counts once in the mean. A region missing in over 5% of people is dropped.
    """

    estimator: EstimatorName = "ledoit_wolf"
    """How each run's correlation matrix is estimated. A study sets "precomputed" when the input is a matrix."""
    tol: Tolerance = 1e-6
    """The Riemannian distance from the exact mean at which the fit stops."""
    max_iter: Iterations = 30
    """The most passes over the runs."""

    @property
    def measure(self) -> str:
        return TANGENT_RESIDUAL

    @one_blas_thread()
    def compute(
        self,
        runs: Sequence[Any],
        *,
        participants: Sequence[str] | None = None,
        reference: LabeledArray | None = None,
        n_threads: int = 1,
    ) -> JointFit:
        """The reference and each run's residual. Given the `reference` of an earlier fit, nothing is learned."""
        self.check_parameters()
        if reference is not None and not is_reference(reference):
            raise InputError("reference: this was not saved by a tangent analysis; give its *_reference.tsv and JSON.")
        cohort = Cohort(runs, self.estimator, participants, reference)
        if reference is None:
            model, values = self._learn(cohort, n_threads)
        else:
            model = _applied(reference, cohort)
            values = residuals(cohort.correlations(), among(reference.values, cohort.kept), n_threads)
        about = {
            "RelationshipMeasure": TANGENT_RESIDUAL,
            "Estimator": self.estimator,
            "Scale": "linear",
            "ValidDiagonal": True,
        }
        matrices = [
            run.labelled(cohort.own(at, values[at]), about | cohort.describe_run(at))
            for at, run in enumerate(cohort.runs)
        ]
        return JointFit(model, matrices)

    def _learn(self, cohort: Cohort, n_threads: int) -> tuple[LabeledArray, Array]:
        if cohort.n_people < 2:
            raise InputError(FEWEST_PEOPLE)
        mean = geometric_mean(cohort.correlations(), cohort.weights, self.tol, self.max_iter, n_threads)
        about = cohort.describe()
        about |= UNDIRECTED | {
            "RelationshipMeasure": _MEAN_OF + cohort.runs[0].measure,
            "Scale": "linear",
            "ValidDiagonal": True,
            "Error": mean.error,
            "Iterations": mean.n_passes,
            "Converged": mean.converged,
            "Summary": f"The reference is the Riemannian mean of {cohort.n_people} people, in {cohort.size} regions.",
            "Notes": [_NOT_CONVERGED] * (not mean.converged) + about["Notes"],
        }
        model = LabeledArray(padded(mean.matrix, cohort.kept), ("region", "region"), {"region": cohort.regions}, about)
        return model, mean.residuals

    def fit_transform(self, runs: Sequence[Any], y: Any = None, *, participants: Sequence[str] | None = None) -> Array:
        """Sets `reference_`, and returns runs x regions x regions residuals, with NaN for missing regions."""
        self.reference_, matrices = self.compute(runs, participants=participants)
        if not self.reference_.metadata["Converged"]:
            warnings.warn(_NOT_CONVERGED, ConvergenceWarning, stacklevel=2)
        return self._stacked(matrices)

    def fit(self, runs: Sequence[Any], y: Any = None, *, participants: Sequence[str] | None = None) -> Self:
        self.fit_transform(runs, participants=participants)
        return self

    def transform(self, runs: Sequence[Any]) -> Array:
        """The residuals of further runs from `reference_`."""
        if not hasattr(self, "reference_"):
            raise NotFittedError("Call fit first, or set reference_ to a saved reference.")
        return self._stacked(self.compute(runs, reference=self.reference_).matrices)

    def _stacked(self, matrices: list[LabeledArray]) -> Array:
        return np.array([matrix.in_order(self.reference_.columns) for matrix in matrices])


def _applied(reference: LabeledArray, cohort: Cohort) -> LabeledArray:
    """The saved reference, with a description of this use of it; `InputError` if it does not suit these runs."""
    saved, about = reference.metadata, cohort.describe()
    if (made_of := saved["RelationshipMeasure"].removeprefix(_MEAN_OF)) != cohort.runs[0].measure:
        raise InputError(
            f"reference: it was made of {made_of}, but these runs give {cohort.runs[0].measure}; estimate them alike."
        )
    if None not in (checksums := {saved.get("AtlasChecksum"), about.get("AtlasChecksum")}) and len(checksums) > 1:
        raise InputError("reference: it was made with another atlas, or another edition of it; use the same file.")
    notes = [_NOT_CONVERGED] * (not saved["Converged"]) + about["Notes"]
    if saved.get("Strategy") != about.get("Strategy"):
        notes.append(
            f"The reference was denoised with {saved.get('Strategy')} and these runs with {about.get('Strategy')}; "
            "the residuals include that difference."
        )
    runs = counted(len(cohort.runs), "run")
    summary = f"A saved reference of {saved['NumberOfParticipants']} people was applied to {runs}."
    metadata = saved | {"Summary": summary, "Notes": notes, "UncorrelatedRegions": about["UncorrelatedRegions"]}
    return LabeledArray(reference.values, reference.axes, reference.labels, metadata)
