import numpy as np
import pytest
from nilearn.connectome import group_sparse_covariance
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from connflow.methods import GraphicalLasso, GroupSparse
from tests.helpers import band_limited, chain_signals, scores
from tests.references import gglasso_group, held_out_score, kkt_violation, objective, time_folds

UNEQUAL = [scores(chain_signals(length, 10, seed)) for seed, length in enumerate([40, 65, 200, 90])]
SINGULAR = [band_limited(length, 30, 6, seed) for seed, length in enumerate([20, 60, 150])]


@pytest.mark.parametrize("alpha", [0.2, 0.03, 0.003])
@pytest.mark.parametrize("runs", [UNEQUAL, SINGULAR])
def test_the_solution_meets_the_kkt_conditions_and_has_one_support(runs, alpha):
    fit = GroupSparse(alpha=alpha, tol=1e-10).fit(runs)
    assert fit.converged_ and kkt_violation(runs, fit.precisions_, alpha) < 1e-5
    assert ((fit.precisions_ != 0) == (fit.precisions_[0] != 0)).all()
    assert np.linalg.eigvalsh(fit.precisions_).min() > 0


def test_it_equals_nilearn_on_runs_of_unequal_length():
    _, expected = group_sparse_covariance(UNEQUAL, 0.05, max_iter=300, tol=1e-9)
    result = GroupSparse(alpha=0.05, tol=1e-10).fit(UNEQUAL).precisions_
    np.testing.assert_allclose(result, np.moveaxis(expected, 2, 0), atol=1e-4)


def test_it_equals_gglasso():
    runs = [band_limited(60, 15, 6, seed) for seed in range(4)]
    expected = gglasso_group(runs, 0.03, tol=1e-10, rtol=1e-10, max_iter=20_000)
    np.testing.assert_allclose(GroupSparse(alpha=0.03, tol=1e-10).fit(runs).precisions_, expected, atol=1e-4)


def test_copies_of_one_run_give_its_graphical_lasso():
    expected = GraphicalLasso(alpha=0.1, tol=1e-10).fit(SINGULAR[1]).precision_
    result = GroupSparse(alpha=0.05, tol=1e-10).fit([SINGULAR[1]] * 4).precisions_
    np.testing.assert_allclose(result, [expected] * 4, atol=1e-4)


def test_cross_validation_finds_the_best_alpha_of_the_whole_grid_on_any_number_of_threads():
    fit, weights = GroupSparse().fit(UNEQUAL), np.array([len(run) for run in UNEQUAL])
    alphas = fit.cv_alphas_[0] * np.geomspace(1, 0.01, 16)
    edges = [np.count_nonzero(GroupSparse(alpha=alphas[0] * k).fit(UNEQUAL).precisions_[0]) for k in (1.001, 0.999)]
    assert edges == [10, 12]
    curve = np.zeros(16)
    for fold in zip(*map(time_folds, UNEQUAL), strict=True):
        training, held_out = zip(*fold, strict=True)
        for at, alpha in enumerate(alphas):
            precisions = GroupSparse(alpha=alpha).fit(training).precisions_
            curve[at] += np.average(list(map(held_out_score, held_out, precisions)), weights=weights) / 5
    assert fit.alpha_ == pytest.approx(alphas[curve.argmax()])
    np.testing.assert_allclose(fit.cv_scores_, curve[: len(fit.cv_scores_)], atol=5e-3)
    np.testing.assert_array_equal(GroupSparse().fit(UNEQUAL, n_threads=2).precisions_, fit.precisions_)


def test_short_runs_recover_their_common_edges_together_but_not_alone():
    runs, edges = [chain_signals(25, 20, seed, 0.3) for seed in range(12)], np.triu_indices(20, 1)
    truth = edges[1] - edges[0] == 1
    together = GroupSparse().fit(runs).precisions_
    assert roc_auc_score(truth, np.linalg.norm(together, axis=0)[edges]) > 0.99
    alone = [roc_auc_score(truth, np.abs(GraphicalLasso().fit(run).precision_[edges])) for run in runs]
    assert np.mean(alone) < 0.8


def test_an_unfinished_fit_says_so():
    with pytest.warns(ConvergenceWarning):
        fit = GroupSparse(alpha=0.003, max_iter=2).fit(SINGULAR)
    best = objective(SINGULAR, GroupSparse(alpha=0.003).fit(SINGULAR).precisions_, 0.003)
    assert 0 < objective(SINGULAR, fit.precisions_, 0.003) - best <= fit.duality_gap_ < np.inf
    model, matrices = GroupSparse(alpha=0.003, max_iter=2).compute(SINGULAR)
    assert not model.metadata["Converged"] and not matrices[0].metadata["Converged"]


def test_precisions_get_each_runs_own_scale_back():
    scales = [np.linspace(1, 2 + at, 10) for at in range(4)]
    runs = [run * scale + 5 for run, scale in zip(UNEQUAL, scales, strict=True)]
    plain = GroupSparse(alpha=0.05).fit(UNEQUAL).precisions_
    for at, matrix in enumerate(GroupSparse(alpha=0.05, kind="precision").compute(runs).matrices):
        np.testing.assert_allclose(matrix.values, plain[at] / np.outer(scales[at], scales[at]), atol=1e-6)
