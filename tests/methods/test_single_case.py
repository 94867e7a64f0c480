import numpy as np
import pandas as pd
import pytest
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import log_map_riemann
from scipy import stats

from connflow.errors import InputError
from connflow.methods import Connectivity, SingleCase, Tangent
from tests.helpers import chain_signals, scores

METHOD = SingleCase(controls={"group": "control"})
EDGES = np.triu_indices(8, 1)


def study(n_controls, n_cases, seed=0, case_volumes=120, n_regions=8):
    lengths = [120] * n_controls + [case_volumes] * n_cases
    runs = [chain_signals(length, n_regions, [seed, at]) for at, length in enumerate(lengths)]
    ids = [f"sub-{at:02d}" for at in range(len(runs))]
    return runs, pd.DataFrame({"participant_id": ids, "group": ["control"] * n_controls + ["patient"] * n_cases})


def peer_t(controls, case):
    """Crawford and Howell's t is a pooled two-sample t with one person in a group."""
    matrices = np.array([Connectivity(estimator="ledoit_wolf").compute(run).values for run in [*controls, case]])
    residuals = log_map_riemann(matrices, mean_riemann(matrices[:-1], tol=1e-12))[:, *EDGES]
    return stats.ttest_ind(residuals[-1:], residuals[:-1]).statistic


def test_t_equals_pyriemann_with_scipy_and_the_null_equals_refitting_without_each_control():
    runs, people = study(20, 2)
    results, edges = METHOD.compute(runs, people)
    for case, table in zip(runs[20:], edges, strict=True):
        np.testing.assert_allclose(table["t"], peer_t(runs[:20], case), atol=1e-6)
    null = np.abs([peer_t(runs[:at] + runs[at + 1 : 20], runs[at]) for at in range(20)])
    spreads = np.quantile(null, 0.75, axis=1)
    maxima = null.max(axis=1) / spreads * np.median(spreads)
    np.testing.assert_allclose(results.metadata["ControlMaxima"], np.sort(maxima), rtol=0.01)


def test_a_planted_edge_is_found_in_its_case_alone():
    runs, people = study(39, 3)
    runs[40][:, 6] += 0.8 * runs[40][:, 1]
    results, edges = METHOD.compute(runs, people)
    table = edges[1].to_frame()
    assert edges[1].metadata["Group"] == {"sub": "40"} and table["t"].idxmax() == ("2", "7")
    assert table["p_fwe"]["2", "7"] == 1 / 40 and table["p_fdr"]["2", "7"] < 0.05
    assert list(results.to_frame().query("n_fwe > 0").index) == ["sub-40"]


@pytest.mark.parametrize("case_volumes", [120, 110, 40, 400])
def test_error_rates_hold_whatever_the_length_of_the_cases_scan(case_volumes):
    """Cases of one study share their controls, so the standard error is taken across studies."""
    rates = []
    for seed in range(100):
        results, edges = METHOD.compute(*study(19, 10, seed, case_volumes, n_regions=16))
        uncorrected = np.mean([table["p"] <= 0.05 for table in edges])
        rates.append(
            [
                np.mean(results["n_fwe"] > 0),
                np.mean(results["n_fdr"] > 0),
                uncorrected,
                np.mean(results["p_spread"] <= 0.05),
            ]
        )
    mean, error = np.mean(rates, axis=0), stats.sem(rates)
    assert (mean[:3] < 0.05 + 2.58 * error[:3]).all() and mean[2] > 0.03
    assert case_volumes != 120 or abs(mean[3] - 0.05) < 2.58 * error[3]


def test_each_case_is_compared_at_its_own_length_and_as_if_alone():
    runs, people = study(20, 2)
    runs[20][::2] = np.nan
    results, edges = METHOD.compute(runs, people)
    assert list(results["n_volumes"]) == [56, 120] and "longer runs were cut" in results.metadata["Notes"][0]
    np.testing.assert_allclose(edges[0]["t"], peer_t([run[:56] for run in runs[:20]], runs[20][1::2]), atol=1e-6)
    np.testing.assert_allclose(edges[1]["t"], peer_t(runs[:20], runs[21]), atol=1e-6)
    matrices = [Connectivity(estimator="oas").compute(run) for run in runs]
    notes = METHOD.replace(estimator="precomputed").compute(matrices, people).results.metadata["Notes"]
    assert "runs of sub-20 differ in length" in notes[0]


def test_a_case_with_fewer_runs_is_further_off_overall_but_at_no_edge():
    found = []
    for seed in range(40):
        runs, people = study(60, 10, seed, n_regions=16)
        people.loc[:59, "participant_id"] = np.repeat([f"control{at}" for at in range(20)], 3)
        results = METHOD.compute(runs, people).results
        found.append([np.mean(results["n_fwe"] > 0), np.mean(results["p_spread"] <= 0.05)])
    assert np.mean(found, axis=0)[0] < 0.05 + 2.58 * stats.sem(found)[0] and np.mean(found, axis=0)[1] > 0.9


def test_controls_whose_edges_are_shrunk_away_give_finite_results_or_a_reason():
    people, rng = study(19, 1)[1], np.random.default_rng(0)
    runs = [np.linalg.qr(scores(rng.normal(size=(60, 6))))[0] for _ in range(20)]
    with pytest.raises(InputError, match="shrinkage has removed all edges"):
        METHOD.compute(runs, people)
    runs[0] = chain_signals(60, 6)
    results = METHOD.compute(runs, people).results
    assert np.isfinite(results.metadata["ControlMaxima"]).all() and results["n_fwe"][0] == 0


def test_two_regions_are_enough():
    runs, people = study(19, 1, n_regions=2)
    runs[-1][:, 1] *= -1
    assert METHOD.compute(runs, people).results["p_fwe"][0] == 0.05


def test_runs_of_one_person_are_averaged_and_residuals_can_be_given():
    runs, people = study(10, 1)
    expected = METHOD.compute(runs, people).edges[0].values
    twice = METHOD.compute([runs[-1], runs[3], *runs], people.iloc[[10, 3, *range(11)]])
    np.testing.assert_allclose(twice.edges[0].values, expected, atol=1e-6)
    reference = Tangent().fit(runs[:10]).reference_
    given = METHOD.compute(Tangent().compute(runs, reference=reference).matrices, people)
    np.testing.assert_allclose(given.edges[0].values, expected, atol=1e-6)
    assert "cannot reach 0.05" in given.results.metadata["Notes"][0]


def test_edges_of_a_missing_region_are_not_tested():
    runs, people = study(20, 1)
    runs[0][:, 2] = runs[20][:, 7] = 0
    table = METHOD.compute(runs, people).edges[0].to_frame()
    assert set(table.index[table["p"].isna()]) == {(str(at), "8") for at in range(1, 8)}
    assert table["n"]["1", "3"] == 19 and table["n"]["1", "2"] == 20


def test_people_are_chosen_by_id_or_by_covariates():
    runs, people = study(8, 3)
    people["site"] = [1, 2] * 5 + [np.nan]

    def chosen(**keys):
        results = SingleCase(**keys).compute(runs, people).results
        return len(results.metadata["Controls"]), list(results.labels["participant_id"])

    assert chosen(controls={"Group": "CONTROL"}, cases=["03", "sub-09"]) == (7, ["sub-03", "sub-09"])
    assert chosen(controls={"group": "control", "site": [1, 2]}) == (8, ["sub-08", "sub-09"])
    assert chosen(controls=[f"0{at}" for at in range(10)]) == (10, ["sub-10"])
    for keys, message in [
        ({"controls": {"group": "contrl"}}, "Did you mean 'control'"),
        ({"controls": ["control"]}, "To choose by a covariate"),
        ({"controls": {"group": "patient"}}, "there are 3, and 5 are needed"),
        ({"controls": {"group": ["control", "patient"]}}, "nobody is left"),
        ({"controls": {}}, "this is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            chosen(**keys)
