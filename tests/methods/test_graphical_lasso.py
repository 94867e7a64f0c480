import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.covariance import graphical_lasso
from sklearn.exceptions import ConvergenceWarning

import connflow
from connflow.errors import InputError
from connflow.methods import Connectivity, GraphicalLasso
from tests.helpers import band_limited, chain_signals, named, scores
from tests.references import (
    gglasso_cross_validation,
    gglasso_single,
    held_out_score,
    kkt_violation,
    objective,
    time_folds,
)

EASY = chain_signals(150, 12) * np.linspace(1, 9, 12) + 100
HARD = {
    "more volumes than regions": EASY,
    "band-passed": band_limited(120, 40, 10),
    "fewer volumes than regions": band_limited(15, 40, 7),
    "a region twice": np.column_stack([EASY, EASY[:, 0]]),
    "two regions": EASY[:, :2],
}


def lasso(**keys):
    return Connectivity(estimator="graphical_lasso", **{"kind": "precision"} | keys)


@pytest.mark.parametrize("alpha", [0.5, 0.05, 0.005])
@pytest.mark.parametrize("case", HARD)
def test_the_solution_meets_the_kkt_conditions(case, alpha):
    fit = GraphicalLasso(alpha=alpha).fit(HARD[case])
    assert fit.converged_ and 0 <= fit.duality_gap_ <= 1e-8
    assert kkt_violation([HARD[case]], fit.precision_, alpha) < 1e-4
    assert np.linalg.eigvalsh(fit.precision_).min() > 0
    np.testing.assert_array_equal(fit.precision_, fit.precision_.T)
    np.testing.assert_allclose(fit.precision_ @ fit.covariance_, np.eye(len(fit.precision_)), atol=1e-9)


@pytest.mark.parametrize("case", ["more volumes than regions", "band-passed"])
def test_it_equals_gglasso(case):
    expected = gglasso_single(np.corrcoef(HARD[case].T), 0.05, tol=1e-11, rtol=1e-11, max_iter=20_000)["Theta"]
    result = GraphicalLasso(alpha=0.05, tol=1e-10).fit(HARD[case]).precision_
    np.testing.assert_allclose(result, expected, atol=1e-4)
    np.testing.assert_array_equal(result != 0, expected != 0)


def test_it_equals_scikit_learn_where_that_converges():
    _, expected = graphical_lasso(np.corrcoef(EASY.T), 0.1, tol=1e-10, enet_tol=1e-12)
    np.testing.assert_allclose(GraphicalLasso(alpha=0.1, tol=1e-10).fit(EASY).precision_, expected, atol=1e-5)


def test_the_ends_of_the_path_are_the_identity_and_the_plain_inverse():
    largest = np.abs(np.triu(np.corrcoef(EASY.T), 1)).max()
    np.testing.assert_allclose(GraphicalLasso(alpha=largest * 1.001).fit(EASY).precision_, np.eye(12), atol=1e-15)
    assert np.count_nonzero(GraphicalLasso(alpha=largest * 0.999).fit(EASY).precision_) == 14
    plain = np.linalg.inv(np.corrcoef(EASY.T))
    np.testing.assert_allclose(GraphicalLasso(alpha=1e-8).fit(EASY).precision_, plain, atol=1e-4)


@pytest.mark.parametrize("sweeps", [1, 2, 3])
def test_an_unfinished_fit_says_so_and_its_gap_bounds_its_error(sweeps):
    signals = HARD["band-passed"]
    with pytest.warns(ConvergenceWarning):
        fit = GraphicalLasso(alpha=0.01, max_iter=sweeps).fit(signals)
    best = objective([signals], GraphicalLasso(alpha=0.01).fit(signals).precision_, 0.01)
    assert not fit.converged_ and fit.n_iter_ == sweeps
    assert 1e-8 < objective([signals], fit.precision_, 0.01) - best <= fit.duality_gap_ < np.inf
    about = lasso(alpha=0.01, max_iter=sweeps).compute(signals).metadata
    assert not about["Converged"] and about["DualityGap"] == fit.duality_gap_ and "not converge" in about["Notes"][0]


def test_a_tiny_alpha_on_singular_data_still_gives_a_positive_definite_matrix():
    result = lasso(alpha=1e-7, max_iter=12).compute(band_limited(10, 16, 4))
    assert np.linalg.eigvalsh(result.values).min() > 0 and np.isfinite(result.metadata["DualityGap"])


@pytest.mark.parametrize("signals", [EASY, band_limited(100, 20, 12)])
def test_cross_validation_equals_a_full_search_with_gglasso(signals):
    alphas, curve = gglasso_cross_validation(signals, tol=1e-8, rtol=1e-7)
    fit = GraphicalLasso().fit(signals)
    assert fit.alpha_ == pytest.approx(alphas[curve.argmax()]) and not fit.alpha_at_grid_end_
    np.testing.assert_allclose(fit.cv_scores_, curve[: len(fit.cv_scores_)], atol=0.02)
    np.testing.assert_array_equal(fit.precision_, GraphicalLasso(alpha=fit.alpha_).fit(signals).precision_)


def test_the_grid_ends_at_one_percent_and_that_is_recorded():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 12))
    about = lasso().compute(signals).metadata
    assert about["Alpha"] == pytest.approx(0.01 * np.abs(np.triu(np.corrcoef(signals.T), 1)).max())
    assert about["AlphaAtGridEnd"] and about["Converged"] and "smallest alpha" in about["Notes"][0]
    assert not lasso().compute(EASY).metadata["AlphaAtGridEnd"]


def test_each_kind_follows_from_the_precision():
    fit, spread = GraphicalLasso(alpha=0.1).fit(EASY), np.outer(EASY.std(axis=0), EASY.std(axis=0))
    root = np.sqrt(fit.precision_.diagonal())
    expected = {
        "precision": fit.precision_ / spread,
        "partial_correlation": 2 * np.eye(12) - fit.precision_ / np.outer(root, root),
        "covariance": fit.covariance_ * spread,
        "correlation": fit.covariance_ / np.sqrt(np.outer(*[fit.covariance_.diagonal()] * 2)),
    }
    for kind, values in expected.items():
        np.testing.assert_allclose(lasso(kind=kind, alpha=0.1).compute(EASY).values, values, atol=1e-12)


def test_missing_regions_and_volumes_leave_the_rest_unchanged():
    padded = np.insert(np.insert(EASY, [2, 2], [7.0, np.nan], axis=1), [5, 90], np.nan, axis=0)
    fit, plain = GraphicalLasso().fit(padded), GraphicalLasso().fit(EASY)
    assert np.isnan(fit.precision_[[2, 3]]).all() and np.isnan(fit.covariance_[:, [2, 3]]).all()
    np.testing.assert_allclose(np.delete(np.delete(fit.precision_, [2, 3], 0), [2, 3], 1), plain.precision_, atol=1e-5)
    assert fit.score(padded) == pytest.approx(held_out_score(scores(EASY), plain.precision_))


def test_scoring_matches_regions_by_name():
    signals = named(EASY, "abcdefghijkl")
    fit = GraphicalLasso(alpha=0.1).fit(signals)
    assert fit.score(signals.iloc[:, ::-1]) == pytest.approx(fit.score(EASY))


def test_a_region_that_varies_in_one_block_only_does_not_break_cross_validation():
    signals = np.column_stack([EASY, np.arange(150) == 3])
    assert np.isfinite(GraphicalLasso().fit(signals).cv_scores_).all()


def test_the_cohort_alpha_is_the_best_on_average_over_people():
    runs = [
        chain_signals(n, 8, seed, coupling) for seed, (n, coupling) in enumerate([(30, 0.1), (40, 0.2), (900, 0.5)])
    ]
    fit = lasso(alpha="cohort").compute_cohort(runs, participants=["a", "a", "b"], n_threads=2)
    alphas = max(np.abs(np.triu(np.corrcoef(run.T), 1)).max() for run in runs) * np.geomspace(1, 0.01, 16)

    def score(run, alpha):
        fits = (
            (test, graphical_lasso(np.corrcoef(train.T), alpha, tol=1e-6, enet_tol=1e-10)[1])
            for train, test in time_folds(run)
        )
        return np.mean([held_out_score(*pair) for pair in fits])

    curve = np.array([[0.25, 0.25, 0.5] @ np.array([score(run, alpha) for run in runs]) for alpha in alphas])
    np.testing.assert_allclose(fit.model["log_likelihood"], curve[: len(fit.model.values)], atol=2e-3)
    alpha = fit.model.metadata["Alpha"]
    assert alpha == pytest.approx(alphas[curve.argmax()])
    assert len({GraphicalLasso().fit(run).alpha_ for run in runs} | {alpha}) > 2
    for run, matrix in zip(runs, fit.matrices, strict=True):
        np.testing.assert_array_equal(matrix.values, lasso(alpha=alpha).compute(run).values)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="alpha: this key needs estimator"):
        Connectivity(alpha=0.1).compute(EASY)
    with pytest.raises(InputError, match="alpha: got 0"):
        GraphicalLasso(alpha=0).fit(EASY)
    with pytest.raises(InputError, match="all runs at once"):
        lasso(alpha="cohort").compute(EASY)
    with pytest.raises(InputError, match="needs 10 usable volumes"):
        GraphicalLasso().fit(EASY[:9])
    assert clone(GraphicalLasso(alpha=0.2)).alpha == 0.2


def test_kernels_are_cached_when_neither_the_package_nor_home_can_be_written(tmp_path):
    """Files stand where the folders would go, since permissions do not stop root."""
    package = shutil.copytree(
        Path(connflow.__file__).parent, "site/connflow", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in (Path(package, "methods/sparse/__pycache__"), Path("home")):
        blocked.touch()
    Path("temporary").mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    environment |= {"PYTHONPATH": "site", "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temporary")}
    script = (
        "import numpy; from connflow.methods import GraphicalLasso; GraphicalLasso(alpha=0.1).fit(numpy.eye(5, 4));"
        "from connflow.methods.sparse.kernels import sweep; print(len(sweep.stats.cache_hits))"
    )
    hits = [subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) for _ in range(2)]
    assert hits == ["0\n", "1\n"] and list(Path("temporary").rglob("*.nbi"))
