"""What benchmarks.connectomes times. Each function warms up, and returns the call that the clock runs on.

A sparse fit returns its alpha followed by its precisions, so that its objective can be worked out afterwards.
"""

import numpy as np
import pandas as pd

from tests import references
from tests.helpers import scores


def synthetic(n_regions, n_volumes, seed):
    """Seven modules, a global signal with about a third of the variance, and autocorrelation 0.5."""
    rng = np.random.default_rng(seed)
    modules = rng.normal(size=(n_volumes, 7))[:, np.arange(n_regions) % 7]
    signals = rng.normal(size=(n_volumes, n_regions)) + 0.8 * modules + rng.normal(size=(n_volumes, 1))
    for volume in range(1, n_volumes):
        signals[volume] += 0.5 * signals[volume - 1]
    return scores(signals)


def cohort(manifest, source, n_runs):
    """`source` is "abide", "nyu" (its one site of one length), or a number of regions."""
    if source.isdigit():
        return [synthetic(int(source), min(int(source) + 50, 450), seed) for seed in range(int(n_runs))]
    people = pd.read_csv(manifest, sep="\t")
    paths = people["timeseries"][(people["site"] == "NYU") | (source == "abide")]
    runs = [scores(run) for path in paths if np.ptp(run := np.load(manifest.parent / path), axis=0).all()]
    return [runs[at] for at in np.linspace(0, len(runs) - 1, int(n_runs)).astype(int)]


def contender(fit):
    """From a function of the runs and alpha (None to cross-validate) to what the harness expects."""

    def prepare(manifest, source, n_runs, alpha="None"):
        runs, alpha = cohort(manifest, source, n_runs), None if alpha == "None" else float(alpha)
        fit([synthetic(5, 50, seed) for seed in range(2)], 0.1)
        return lambda: fit(runs, alpha)

    return prepare


def packed(alpha, precisions):
    return np.append(alpha, precisions)


@contender
def connflow_lasso(runs, alpha):
    from connflow.methods import GraphicalLasso

    return [packed(fit.alpha_, fit.precision_) for fit in (GraphicalLasso(alpha=alpha).fit(run) for run in runs)]


@contender
def sklearn_lasso(runs, alpha):
    """At a fixed alpha, with the inner tolerance that makes it both fastest and most accurate."""
    from sklearn.covariance import GraphicalLasso, GraphicalLassoCV

    fits = [(GraphicalLasso(alpha, enet_tol=1e-7) if alpha else GraphicalLassoCV()).fit(run) for run in runs]
    return [packed(alpha or fit.alpha_, fit.precision_) for fit in fits]


@contender
def gglasso_lasso(runs, alpha):
    """It has no cross-validation, so it gets connflow's: the same folds, grid, warm starts and early end."""

    def fit(run, chosen):
        if chosen is None:
            alphas, curve = references.gglasso_cross_validation(run, patience=2)
            chosen = alphas[curve.argmax()]
        return packed(chosen, references.gglasso_single(np.corrcoef(run.T), chosen)["Theta"])

    return [fit(run, alpha) for run in runs]


@contender
def connflow_group(runs, alpha):
    from connflow.methods import GroupSparse

    fit = GroupSparse(alpha=alpha).fit(runs)
    return [packed(fit.alpha_, fit.precisions_)]


@contender
def nilearn_group(runs, alpha):
    from nilearn.connectome import GroupSparseCovariance, GroupSparseCovarianceCV

    fit = (GroupSparseCovariance(alpha, max_iter=50) if alpha else GroupSparseCovarianceCV()).fit(runs)
    return [packed(alpha or fit.alpha_, np.moveaxis(fit.precisions_, 2, 0))]


@contender
def gglasso_group(runs, alpha):
    """With the tolerance of its single solver: at its own default, the result is not even positive definite."""
    return [packed(alpha, references.gglasso_group(runs, alpha, tol=1e-7))]


@contender
def connflow_tangent(runs, alpha):
    from connflow.methods import Tangent

    return Tangent().fit_transform(runs)


@contender
def nilearn_tangent(runs, alpha):
    from nilearn.connectome import ConnectivityMeasure

    return ConnectivityMeasure(kind="tangent").fit_transform(runs)


def _matrices(manifest, source, n_runs):
    from connflow.methods import Connectivity

    return np.array([Connectivity(estimator="ledoit_wolf").compute(run) for run in cohort(manifest, source, n_runs)])


def connflow_mean(*inputs):
    from connflow.methods import Tangent

    matrices, method = _matrices(*inputs), Tangent(estimator="precomputed", tol=1e-8)
    method.fit(matrices[:2, :5, :5])
    return lambda: method.fit_transform(matrices)


def pyriemann_mean(*inputs):
    from pyriemann.geometry.mean import mean_riemann
    from pyriemann.geometry.tangentspace import log_map_riemann

    matrices = _matrices(*inputs)
    mean_riemann(matrices[:2, :5, :5])
    return lambda: log_map_riemann(matrices, mean_riemann(matrices, tol=1e-8))
