import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

from connflow.errors import InputError
from connflow.methods import Connectivity, GroupGLM, GroupSparse, Integration, feature_table
from tests.helpers import band_limited, chain_signals, named

SIGNALS = named(chain_signals(200, 7) * np.arange(1, 8), "abcdefg")
NETWORKS = ["Vis", "DMN", "Vis", None, "DMN", "DMN", "Motor"]


@pytest.mark.parametrize("estimator", ["empirical", "ledoit_wolf", "oas"])
def test_entropy_and_mutual_information_equal_scipys(estimator):
    correlation = Connectivity(estimator=estimator).compute(SIGNALS.drop(columns="d")).to_frame()

    def entropy(regions):
        return multivariate_normal(cov=correlation.loc[list(regions), list(regions)]).entropy()

    matrix, networks = Integration(estimator=estimator).compute(SIGNALS, networks=NETWORKS)
    assert list(matrix.columns) == ["Vis", "DMN", "Motor"] and list(networks["n_regions"]) == [2, 3, 1]
    np.testing.assert_allclose(networks["entropy"], [entropy("ac"), entropy("bef"), entropy("g")])
    np.testing.assert_allclose(matrix.values.diagonal(), networks["integration"])
    assert matrix.values[1, 1] == pytest.approx(3 * entropy("b") - entropy("bef")) and matrix.values[2, 2] == 0
    assert matrix.values[0, 1] == pytest.approx(entropy("ac") + entropy("bef") - entropy("acbef"))


def test_equal_mean_correlation_can_hide_very_different_integration():
    """Varoquaux and Craddock 2013, figure 6: on the right, b is nearly a sum of a and c."""

    def integration(ab, bc, ac):
        assert ab + bc + ac == pytest.approx(1.35)
        matrix = [[1, ab, ac], [ab, 1, bc], [ac, bc, 1]]
        return Integration(estimator="precomputed").compute(matrix, networks=["all"] * 3).matrix.values.item()

    even, uneven = integration(0.45, 0.45, 0.45), integration(0.69, 0.69, -0.03)
    assert even == pytest.approx(0.277, abs=1e-3) and uneven == pytest.approx(2.000, abs=1e-3)
    shifts = np.random.default_rng(0).uniform(-0.15, 0.15, (50, 2))
    assert all(integration(0.45 + one, 0.45 + other, 0.45 - one - other) > even for one, other in shifts)


def test_a_network_that_lacks_a_region_is_missing_unless_many_people_lack_it():
    holed = SIGNALS.assign(e=1.0)
    _, (matrix, *_), _ = Integration().compute_cohort([holed, *[SIGNALS] * 19], networks=NETWORKS)
    np.testing.assert_array_equal(np.isnan(matrix.values), [[0, 1, 0], [1, 1, 1], [0, 1, 0]])
    assert matrix.metadata["MissingRegions"] == ["e"]
    means, matrices, _ = Integration().compute_cohort([holed, SIGNALS], networks=NETWORKS)
    expected = Integration().compute(SIGNALS.drop(columns="e"), networks=np.delete(NETWORKS, 4)).matrix
    np.testing.assert_allclose([matrix.values for matrix in matrices], [expected.values] * 2)
    assert means.metadata["DroppedRegions"] == ["e"] and list(means["n_regions"]) == [2, 2, 1]


def test_a_longer_run_is_measured_in_stretches_as_long_as_the_shortest():
    def whole(signals):
        return Integration().compute(signals, networks=NETWORKS).matrix.values

    runs = [SIGNALS, SIGNALS[:80], SIGNALS[100:180]]
    means, matrices, _ = Integration().compute_cohort(runs, participants=list("abb"), networks=NETWORKS)
    np.testing.assert_allclose(matrices[0], np.mean([whole(SIGNALS[at : at + 80]) for at in (0, 60, 120)], axis=0))
    np.testing.assert_allclose(matrices[1], whole(runs[1]))
    np.testing.assert_allclose(means["integration"], np.average(matrices, 0, [2, 1, 1]).diagonal())


def test_scan_length_does_not_become_a_group_difference():
    people = pd.DataFrame({"participant_id": [f"sub-{at}" for at in range(20)], "group": ["long", "short"] * 10})
    test, found = GroupGLM(formula="group", n_permutations=99), []
    for seed in range(60):
        runs = [chain_signals([120, 50][at % 2], 12, [seed, at]) for at in range(20)]
        cohorts = (
            Integration(span=span).compute_cohort(runs, networks=list("AB") * 6) for span in ("shortest", "whole")
        )
        results = [test.compute(feature_table(cohort.matrices, people), people) for cohort in cohorts]
        found.append([result["p_fwe"].min() <= 0.05 for result in results])
    assert not results[0].metadata["Notes"] and "add n_kept" in results[1].metadata["Notes"][0]
    matched, whole = np.mean(found, axis=0)
    assert matched < 0.05 + 2.58 * np.sqrt(0.05 * 0.95 / 60) and whole > 0.3


def test_spellings_of_one_network_are_one_network():
    matrix = Integration().compute(SIGNALS, networks=["Vis", "dmn.", "VIS", "Unassigned", "DMN", "DMN", "Motor"]).matrix
    assert list(matrix.columns) == ["Vis", "DMN", "Motor"]
    np.testing.assert_array_equal(matrix, Integration().compute(SIGNALS, networks=NETWORKS).matrix)


def test_networks_can_be_given_by_region_name():
    expected = Integration().compute(SIGNALS, networks=NETWORKS).matrix
    by_name = pd.Series(NETWORKS, SIGNALS.columns)[::-1]
    for networks in (by_name, by_name.dropna().to_dict()):
        result = Integration().compute(SIGNALS, networks=networks).matrix
        np.testing.assert_allclose(result.in_order(expected.columns), expected.values, atol=1e-12)


def test_a_region_that_a_cohort_fit_dropped_is_left_out():
    (matrix, _) = GroupSparse(kind="covariance", alpha=0.01).compute([SIGNALS, SIGNALS.assign(e=1.0)]).matrices
    result = Integration(estimator="precomputed").compute(matrix, networks=NETWORKS).networks
    assert list(result["n_regions"]) == [2, 2, 1] and np.isfinite(result.values).all()


def test_without_shrinkage_only_the_pairs_of_networks_need_full_rank():
    signals = band_limited(60, 24, 5)
    assert np.isfinite(Integration(estimator="empirical").compute(signals, networks=np.arange(24) // 3).matrix).all()
    with pytest.raises(InputError, match="rank-deficient"):
        Integration(estimator="empirical").compute(signals, networks=np.arange(24) // 8)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="no networks"):
        Integration().compute(SIGNALS)
    with pytest.raises(InputError, match="7 regions but 2 networks"):
        Integration().compute(SIGNALS, networks=["a", "b"])
    with pytest.raises(InputError, match="Did you mean 'a'"):
        Integration().compute(SIGNALS, networks={"A": "Vis"})
