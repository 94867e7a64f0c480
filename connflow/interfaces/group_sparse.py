"""Sparse connectomes whose penalty, or whose edges too, are shared by a cohort."""

from pathlib import Path

from connflow.interfaces.base import Interface, OutputSpec, Results, from_inputs, output_file, parameters_of, traits
from connflow.interfaces.cohort import CohortInputSpec, Runs
from connflow.methods.connectivity import Connectivity
from connflow.methods.group_sparse import GroupSparse


class _SparseOutputSpec(OutputSpec):
    alphas = output_file("The penalties that were tried, with their held-out log-likelihood.")
    matrices = traits.List(output_file(), desc="Regions x regions, for each run.")


@parameters_of(GroupSparse)
class _FitGroupSparseInputSpec(CohortInputSpec):
    pass


class FitGroupSparse(Interface):
    """Sparse precision matrices with the same edges in every run."""

    input_spec = _FitGroupSparseInputSpec
    output_spec = _SparseOutputSpec

    def _compute(self, folder: Path) -> Results:
        return Runs(self.inputs).fit(from_inputs(GroupSparse, self.inputs).compute, "alphas")


@parameters_of(Connectivity, only=("kind", "tol", "max_iter"))
class _EstimateCohortConnectivityInputSpec(CohortInputSpec):
    estimator = traits.Enum("graphical_lasso", usedefault=True)
    alpha = traits.Enum("cohort", usedefault=True)


class EstimateCohortConnectivity(Interface):
    """The graphical lasso of every run at one cross-validated penalty."""

    input_spec = _EstimateCohortConnectivityInputSpec
    output_spec = _SparseOutputSpec

    def _compute(self, folder: Path) -> Results:
        return Runs(self.inputs).fit(from_inputs(Connectivity, self.inputs).compute_cohort, "alphas")
