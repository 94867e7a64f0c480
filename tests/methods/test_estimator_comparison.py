import numpy as np
import pytest
from sklearn.covariance import OAS, EmpiricalCovariance, LedoitWolf

from connflow.errors import InputError
from connflow.methods import Connectivity, EstimatorComparison, GraphicalLasso, GroupSparse
from tests.helpers import chain_signals
from tests.references import held_out_score, time_folds

RUNS = [chain_signals(50 + 5 * seed, 14, seed) for seed in range(5)]


def cohort_lasso(runs):
    method = Connectivity(kind="precision", estimator="graphical_lasso", alpha="cohort")
    return [matrix.values for matrix in method.compute_cohort(runs).matrices]


PRECISIONS = {
    "empirical": lambda runs: [EmpiricalCovariance().fit(run).precision_ for run in runs],
    "ledoit_wolf": lambda runs: [LedoitWolf().fit(run).precision_ for run in runs],
    "oas": lambda runs: [OAS().fit(run).precision_ for run in runs],
    "graphical_lasso": lambda runs: [GraphicalLasso().fit(run).precision_ for run in runs],
    "graphical_lasso_cohort": cohort_lasso,
    "group_sparse": lambda runs: GroupSparse().fit(runs).precisions_,
}


def test_scores_equal_those_of_fits_that_never_saw_the_block_and_the_true_model_wins():
    results, likelihoods = EstimatorComparison().compute(RUNS, n_threads=2)
    for name, fit in PRECISIONS.items():
        folds = (list(zip(*fold, strict=True)) for fold in zip(*map(time_folds, RUNS), strict=True))
        expected = np.mean([list(map(held_out_score, held_out, fit(training))) for training, held_out in folds], axis=0)
        np.testing.assert_allclose(likelihoods[name], expected, atol=1e-3)
    table = results.to_frame()
    assert table.index[0] == "group_sparse" and table.index[-1] == "empirical" and table["n_best"].sum() == 5
    differences = likelihoods["oas"] - likelihoods["group_sparse"]
    np.testing.assert_allclose(table.loc["oas"].iloc[2:4], [differences.mean(), differences.std(ddof=1) / np.sqrt(5)])


def test_an_estimator_with_no_inverse_in_one_run_gets_no_mean():
    runs = [RUNS[0][:15], RUNS[1]]
    results = EstimatorComparison(estimators=["empirical", "oas"]).compute(runs).results
    assert list(results["n"]) == [2, 1] and np.isnan(results["log_likelihood"][1])
    assert "empirical has no inverse in 1 of 2" in results.metadata["Notes"][0]
    with pytest.raises(InputError, match="rank-deficient"):
        EstimatorComparison(estimators=["empirical"]).compute(runs)


def test_people_are_drawn_evenly_with_one_run_each():
    people = [*"aaaaaa", *"bcde"]
    draws = [EstimatorComparison(n_participants=2, random_state=seed).draw(people, 10) for seed in range(500)]
    assert all(len({people[at] for at in draw}) == 2 for draw in draws)
    shares = np.bincount(np.concatenate(draws)) / 500
    np.testing.assert_allclose([shares[:6].sum(), *shares[6:]], 0.4, atol=0.07)
    assert shares.min() > 0
