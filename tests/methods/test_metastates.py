import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import logistic

from connflow.errors import InputError
from connflow.methods import Metastates, SimTB, SlidingWindow
from connflow.methods.dynamics.levels import dynamism, occupation, signed_levels, signed_quartiles
from connflow.methods.dynamics.metastates import _weights
from tests.helpers import tsv


def best_matches(found, true):
    return np.abs(np.corrcoef(found, true)[: len(found), len(found) :]).max(axis=0)


def infomax_objective(samples, sources):
    unmixing = np.linalg.lstsq(samples, sources)[0]
    np.testing.assert_allclose(samples @ unmixing, sources, atol=1e-6)
    misfits = [minimize_scalar(lambda at, x=source: -logistic.logpdf(x, at).mean()).fun for source in sources.T]
    return np.linalg.slogdet(unmixing)[1] - sum(misfits)


def test_a_weight_on_a_quartile_gets_one_level():
    weights = np.array([5.0, 1, 9, 2, 8, 3, 7, 4, 6, -1, -2, -3, -4])
    assert signed_levels(weights, signed_quartiles(weights)).tolist() == [2, 1, 4, 1, 4, 2, 3, 2, 3, -1, -2, -3, -4]


def test_measures_of_a_known_path():
    levels = np.array([[1, 1], [1, 1], [4, -3], [1, 1], [1, 2], [1, 1], [1, 1], [1, 1], [-2, 1]])
    breaks = np.isin(np.arange(9), [0, 7, 8])
    assert dynamism(levels, np.arange(9) == 0) == pytest.approx(
        {"n_metastates": 4, "n_changes": 5, "span_l1": 10, "span_l2": np.hypot(6, 4), "total_distance": 19}
    )
    assert dynamism(levels, breaks)["total_distance"] == pytest.approx(16 * 8 / 6)
    distinct, counts, n_visits, longest = occupation(levels, breaks)
    assert (distinct[0].tolist(), counts[0], n_visits[0], longest[0]) == ([1, 1], 6, 3, 2)


@pytest.mark.parametrize("basis", ["spatial_ica", "temporal_ica"])
def test_each_ica_finds_the_sources_that_are_independent_its_way(basis):
    rng = np.random.default_rng(0)
    patterns = (
        rng.laplace(size=(3, 900)) if basis == "spatial_ica" else rng.normal(size=(3, 900)) + rng.normal(size=900)
    )
    weights = (
        rng.laplace(size=(1200, 3))
        if basis == "temporal_ica"
        else rng.normal(size=(1200, 3)) + rng.normal(size=(1200, 1))
    )
    table = 2 + weights @ patterns + rng.normal(0, 0.1, (1200, 900))
    model = Metastates(basis=basis, n_patterns=3, n_init=2).fit(table)
    assert model.converged_ and best_matches(model.components_, patterns).min() > 0.99
    assert best_matches(model.transform(table).T, weights.T).min() > 0.99
    assert best_matches(Metastates(basis="pca", n_patterns=3).fit(table).components_, patterns).min() < 0.9
    again = Metastates(basis=basis, n_patterns=3, n_init=2, random_state=1).fit(table)
    np.testing.assert_allclose(again.components_, model.components_, atol=1e-4)


@pytest.mark.parametrize("basis", ["temporal_ica", "spatial_ica", "pca", "kmeans"])
def test_every_basis_uses_all_eight_levels_and_the_tables_agree(basis):
    runs = [SlidingWindow().compute(SimTB(n_volumes=120).run(at).signals, repetition_time=2.0) for at in range(6)]
    fit = Metastates(basis=basis, n_patterns=3, n_init=2, hub_visits=2).compute(runs)
    levels, counts = np.unique([own.values[:, 1:4] for own in fit.levels], return_counts=True)
    assert levels.tolist() == [-4, -3, -2, -1, 1, 2, 3, 4] and max(np.ptp(counts[:4]), np.ptp(counts[4:])) <= 1
    for measures, visited in zip(fit.measures, fit.visited, strict=True):
        assert (
            measures["n_metastates"] == len(visited.values) and measures["n_changes"] == visited["n_visits"].sum() - 1
        )
        assert measures["n_hubs"] == np.sum(visited["n_visits"] >= 2)
        assert measures["n_absorbing"] == np.sum(visited["longest_stay"] >= 12)
        assert measures["n_transient"] == np.sum((visited["n_visits"] >= 2) & (visited["longest_stay"] <= 6))
    assert fit.occupancy["fraction"].sum() == pytest.approx(1)


@pytest.mark.parametrize("table", [np.ones((50, 9)), np.outer(np.arange(50.0), np.arange(9)), np.eye(50, 4)])
def test_more_patterns_than_the_windows_hold_are_refused(table):
    with pytest.raises(InputError, match="ask for fewer"):
        Metastates().fit(table)


def test_gifts_weights_levels_and_measures(gift):
    expected, table = np.load(gift / "states_cohort/metastates.npz"), tsv(gift / "states_cohort/metastate_measures.tsv")
    cleaned, method = np.load(gift / "states_cohort/gift.npz")["cleaned"], SlidingWindow(weighting="gift")
    windows = np.vstack([method.compute(run, repetition_time=2.0) for run in cleaned])
    for basis, rows in table.groupby("basis"):
        weights, learned = expected[f"{basis}_weights"], np.vstack([expected[f"{basis}_basis"], windows.mean(axis=0)])
        np.testing.assert_allclose(_weights(windows, learned, basis, False), weights.reshape(-1, 5), rtol=0, atol=1e-8)
        levels = signed_levels(weights, signed_quartiles(weights))
        np.testing.assert_array_equal(levels, expected[f"{basis}_levels"])
        for own, (_, row) in zip(levels, rows.iterrows(), strict=True):
            measures = dynamism(own, np.arange(154) == 0)
            assert all(measures[name] == row[name] for name in measures.keys() - {"span_l2"})
    axes, theirs = Metastates(basis="pca").fit(windows).components_, expected["pca_basis"][::-1]
    np.testing.assert_allclose(axes * np.sign(np.sum(axes * theirs, axis=1, keepdims=True)), theirs, rtol=0, atol=1e-8)
    # GIFT's ICA is one random run that stops early, so what can be compared is the subspace and Infomax's objective.
    spatial, temporal = (Metastates(basis=basis).fit(windows) for basis in ("spatial_ica", "temporal_ica"))
    pairs = [
        (axes.T, spatial.components_.T, expected["sica_basis"].T),
        (
            (windows - windows.mean(axis=0)) @ axes.T,
            temporal.transform(windows),
            expected["tica_weights"].reshape(-1, 5),
        ),
    ]
    for samples, ours, theirs in pairs:
        assert infomax_objective(samples, ours) >= infomax_objective(samples, theirs)
