import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from connflow.errors import InputError
from connflow.methods import Memory, SimTB, SlidingWindow, States, four_state_demo
from connflow.methods.dynamics.centres import Medians
from connflow.methods.dynamics.kmeans import Space
from connflow.methods.dynamics.rows import Rows, plain_rows
from connflow.methods.dynamics.search import find_exemplars, gift_index, matched, row_correlations
from connflow.methods.dynamics.series import window_times
from connflow.methods.simtb_states import state_agreement, states_at

METRICS = {"l1": "cityblock", "l2": "sqeuclidean", "correlation": "correlation"}


def lloyd(table, centres, distance):
    labels = None
    while not np.array_equal(labels, labels := cdist(table, centres, METRICS[distance]).argmin(axis=1)):
        rows = (
            (table - table.mean(1, keepdims=True)) / table.std(1, keepdims=True) if distance == "correlation" else table
        )
        centres = np.array(
            [(np.median if distance == "l1" else np.mean)(rows[labels == k], axis=0) for k in range(len(centres))]
        )
    return labels, centres


@pytest.mark.parametrize("distance", METRICS)
@pytest.mark.parametrize("seed", range(3))
def test_every_step_is_lloyds(distance, seed):
    table = np.random.default_rng(seed).normal(size=(1500, 9))  # no clusters, so it takes many small steps
    labels, centres = lloyd(table, table[:4], distance)
    found = Space(Rows(table), distance).cluster(table[:4], 1000)
    assert found.converged and found.n_iterations > 10
    np.testing.assert_array_equal(found.labels, labels)
    np.testing.assert_allclose(found.costs, cdist(table, centres, METRICS[distance]), atol=1e-10)


@pytest.mark.parametrize("n_values", [2, 5, 10**6])
def test_running_medians_stay_exact_through_ties_and_drift(n_values):
    rng = np.random.default_rng(n_values)
    table = rng.integers(n_values, size=(900, 300)).astype(np.float32)
    medians, before, labels = Medians(Rows(table), 3), np.full(900, -1), rng.integers(3, size=900)
    for turn in range(80):
        found = medians.update(np.flatnonzero(labels != before), before, labels)
        np.testing.assert_array_equal(found, [np.median(table[labels == k], axis=0) for k in range(3)])
        before, moved = labels.copy(), rng.choice(900, rng.integers(1, 40), replace=False)
        labels[moved] = rng.integers(3, size=len(moved)) if turn % 3 else table[moved, 0] > np.median(table[:, 0])


@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_a_mapped_table_of_over_65535_windows_gives_the_same_states(distance, tmp_path):
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(3, 66))[rng.integers(3, size=70_000)] + rng.normal(size=(70_000, 66))).astype(np.float32)
    mapped = Rows.empty(*table.shape, Memory(100, tmp_path))
    mapped.values[:] = table
    method, breaks = States(n_states=3, n_init=1, distance=distance), np.zeros(70_000, bool)
    one, other = (method.find(rows, breaks, 1).clustering for rows in (mapped, Rows(table)))
    assert len(list(mapped.spans())) > 2 and not list(tmp_path.iterdir())
    np.testing.assert_array_equal(one.labels, other.labels)
    centre = np.median if distance == "l1" else np.mean
    np.testing.assert_allclose(
        one.centres, [centre(table[one.labels == k].astype(float), axis=0) for k in range(3)], atol=1e-6
    )


def planted(n_edges, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat([0, 1, 2, 3], [40, 30, 20, 10])).repeat(12)
    return rng.normal(size=(4, n_edges))[labels] + rng.normal(size=(len(labels), n_edges)), labels


@pytest.mark.parametrize("distance", METRICS)
@pytest.mark.parametrize("n_edges", [60, 1500])
def test_states_come_in_the_same_order_whatever_the_seed_or_threads(distance, n_edges):
    table, labels = planted(n_edges)
    for seed, n_threads in ((0, 1), (1, 2)):
        model = clone(States(n_states=4, n_init=2, distance=distance, random_state=seed)).fit(
            table, n_threads=n_threads
        )
        np.testing.assert_array_equal(model.labels_, labels)
        np.testing.assert_array_equal(model.predict(table), labels)
    assert model.inertia_ == pytest.approx(cdist(table, model.cluster_centers_, METRICS[distance]).min(axis=1).sum())


def test_missing_windows_and_edges_are_left_out():
    table, labels = planted(60)
    table[5:9], table[700:, 3] = np.nan, np.nan
    model = States(n_states=4, n_init=2).fit([table[:600], table[600:]])
    np.testing.assert_array_equal(model.labels_, np.where(np.isnan(table[:, 0]), -1, labels))
    np.testing.assert_array_equal(model.predict(table), model.labels_)
    assert np.flatnonzero(np.isnan(model.cluster_centers_).any(axis=0)).tolist() == [3]


def test_what_cannot_be_clustered_says_why():
    table = np.random.default_rng(0).normal(size=(300, 6))
    for windows, message in (
        (table[:3], "3 windows cannot make 5"),
        (table[[0, 1] * 20], "too few different"),
        (table[0], "Expected"),
    ):
        with pytest.raises(InputError, match=message):
            States().fit(windows)
    with pytest.warns(ConvergenceWarning):
        assert not States(max_iter=1, n_init=1).fit(table).converged_
    with pytest.raises(InputError, match="had 6 edges"):
        States(n_init=1).fit(table).predict(table[:, :5])


def windows_of(run):
    return SlidingWindow().compute(SlidingWindow().clean(run.signals, repetition_time=2.0))


@pytest.mark.parametrize("n_states", [2, 3, 5, 6])
def test_the_elbow_follows_the_planted_number_of_states(n_states):
    simulation = SimTB(n_states=n_states, n_volumes=200, n_sources=16, effect=0)
    assert (
        States(n_states="elbow", n_init=3).fit([windows_of(simulation.run(at)) for at in range(24)]).n_states_
        == n_states
    )


def test_the_papers_four_states_are_recovered():
    counts, agreements, similarities = [], [], []
    for run in (four_state_demo(np.random.default_rng(seed)) for seed in range(12)):
        windows = windows_of(run)
        counts.append(States(n_states="elbow", n_init=3).fit(windows).n_states_)
        model, true = States(n_states=4, n_init=5).fit(windows), run.correlations[:, *np.triu_indices(10, 1)]
        agreements.append(
            state_agreement(model.labels_, states_at(run.states, window_times(windows.metadata), 2, run.delay))
        )
        similarities.append(row_correlations(matched(np.tanh(model.cluster_centers_), true), true).mean())
    assert counts.count(4) >= 8 and np.median(agreements) > 0.8 and np.median(similarities) > 0.85


def test_gifts_exemplars_states_and_index(gift):
    expected, signals = (
        np.load(gift / "states_cohort/gift.npz"),
        np.load(gift / "states_cohort/inputs.npz")["timeseries"],
    )
    method = SlidingWindow(weighting="gift", detrend=3, despike="gift", low_pass=0.15, high_pass=0)
    cleaned = [method.clean(run, repetition_time=2.0) for run in signals]
    np.testing.assert_allclose(cleaned, expected["cleaned"], rtol=0, atol=1e-8)
    table, _, breaks = plain_rows([method.compute(run) for run in cleaned])
    np.testing.assert_allclose(table, expected["fnc"].reshape(-1, 190), rtol=0, atol=1e-6)
    rows = find_exemplars(Space(Rows(table), "l1").moments[1], breaks)
    np.testing.assert_array_equal(rows, expected["exemplars"] @ [154, 1])
    exemplars = Space(Rows(table[rows]), "l1")
    fits = [exemplars.cluster(table[rows][expected["start_rows"][:count]], 150) for count in range(2, 11)]
    np.testing.assert_allclose([gift_index(found) for found in fits], expected["elbow_index"], rtol=0, atol=1e-8)
    np.testing.assert_array_equal(fits[3].labels, expected["exemplar_labels"])
    model, order = States().fit(table, init=fits[3].centres), np.argsort(-np.bincount(expected["labels"].ravel()))
    np.testing.assert_array_equal(order[model.labels_], expected["labels"].ravel())
    np.testing.assert_allclose(model.cluster_centers_, expected["centroids"][order], rtol=0, atol=1e-8)
    assert model.inertia_ == pytest.approx(expected["inertia"].sum(), rel=1e-12)
    assert States().fit(table).inertia_ < model.inertia_
