"""The rule for missing regions, which all cohort estimators share."""

import numpy as np
import pandas as pd
import pytest
from pyriemann.geometry.mean import mean_riemann

from connflow.errors import InputError
from connflow.methods import Connectivity, GroupGLM, GroupSparse, Tangent, feature_table
from tests.helpers import chain_signals, named

METHODS = [Tangent(), GroupSparse(alpha=0.02, tol=1e-10)]


def cohort():
    """Of 40 people, two (5%) lack the region b, and three lack e."""
    runs = [named(chain_signals(50, 6, seed), "abcdef") for seed in range(40)]
    runs[0]["b"], runs[1]["b"] = 3.0, np.nan
    for run in runs[5:8]:
        run["e"] = 0.0
    return runs


@pytest.mark.parametrize("method", METHODS)
def test_a_region_missing_in_over_five_percent_is_dropped_and_others_are_missing_only_there(method):
    runs = cohort()
    model, matrices = method.compute(runs)
    assert model.metadata["DroppedRegions"] == ["e"] and model.metadata["UncorrelatedRegions"] == ["b"]
    assert "e (missing in 3)" in model.metadata["Notes"][0] and "b (missing in 2)" in model.metadata["Notes"][1]
    without = method.compute([run.drop(columns="e") for run in runs]).matrices
    for at, matrix in enumerate(matrices):
        table = matrix.to_frame()
        assert list(table.index[table.isna().all()]) == (["b", "e"] if at < 2 else ["e"])
        np.testing.assert_allclose(table.drop(index="e", columns="e"), without[at].values, atol=1e-6)

    people = pd.DataFrame({"participant_id": [f"sub-{at}" for at in range(40)], "age": np.arange(40.0)})
    results = GroupGLM(formula="age", n_permutations=0).compute(feature_table(matrices, people), people).to_frame()
    assert list(results["n"][[("a", "b"), ("a", "c"), ("a", "e")]]) == [38, 40, 0] and np.isnan(results["p"]["a", "e"])


def test_the_reference_takes_a_missing_region_as_uncorrelated():
    runs = [run.drop(columns="e") for run in cohort()]
    matrices = np.nan_to_num([Connectivity(estimator="ledoit_wolf").compute(run).values for run in runs])
    matrices[:, 1, 1] = 1
    np.testing.assert_allclose(Tangent(tol=1e-8).fit(runs).reference_, mean_riemann(matrices, tol=1e-12), atol=1e-8)


def test_the_joint_fit_takes_a_missing_region_as_uncorrelated():
    runs = [run.drop(columns="e") for run in cohort()]
    filled = [run.copy() for run in runs]
    for run in filled[:2]:
        others = np.column_stack([np.ones(50), run.drop(columns="b")])
        run["b"] = np.linalg.svd(others)[0][:, -1]
    result, expected = (METHODS[1].fit(each).precisions_ for each in (runs, filled))
    np.testing.assert_allclose(result[np.isfinite(result)], expected[np.isfinite(result)], atol=1e-6)


def test_people_count_rather_than_runs():
    people = ["same" if 5 <= at < 8 else str(at) for at in range(40)]
    about = Tangent().compute(cohort(), participants=people).model.metadata
    assert about["DroppedRegions"] == ["b"] and about["UncorrelatedRegions"] == ["e"]


@pytest.mark.parametrize("method", METHODS)
def test_regions_are_matched_by_name(method):
    runs, rng = cohort(), np.random.default_rng(0)
    shuffled = [run.iloc[:, rng.permutation(6)] for run in runs]
    for expected, result in zip(method.compute(runs).matrices, method.compute(shuffled).matrices, strict=True):
        np.testing.assert_allclose(result.in_order(expected.columns), expected.values, atol=1e-5)
    with pytest.raises(InputError, match="run 2 and run 1 do not have the same regions: they differ in f, z"):
        method.compute([runs[2], runs[3].rename(columns={"f": "z"})])
