from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connflow.errors import InputError
from connflow.io import load_array
from connflow.methods import GroupGLM, Metastates, SimTB, SlidingWindow, StateOccupancy, States, feature_table
from connflow.methods.dynamics.occupancy import excess
from connflow.methods.dynamics.sequences import count_transitions, mean_dwell, probabilities
from connflow.methods.dynamics.series import TimedSignals
from tests.helpers import named, slow_signals, tsv

PATTERNS = np.array([[1.0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], [-1, 0, 1, -1, 0, 1]])


def planted(labels, step=2.0, offset=0.0):
    """Windows that are exactly these states; -1 is missing."""
    labels = np.array(labels)
    run = TimedSignals.of(np.random.default_rng(0).normal(size=(len(labels) + 9, 4)), step)
    about = {"Scale": "fisher_z", "RelationshipMeasure": "planted", "Windowing": {}}
    return run.as_windows(PATTERNS[labels] + offset, labels < 0, start=5 * step, step=step, length=10 * step, **about)


def test_nothing_bridges_a_gap_or_a_run_boundary():
    runs = [planted([0] * 6 + [-1] * 3 + [0] * 4 + [1] * 2 + [-1] + [0] * 2), planted([0] * 3 + [2] * 5 + [1] * 4)]
    fit = States(n_states=3, span="whole", n_splits=0).compute(runs, participants=["a", "a"])
    np.testing.assert_allclose(fit.measures[0].values, [12 / 14, 2 / 14, 0, 8, 4, np.nan, 60 / 22])
    np.testing.assert_allclose(fit.measures[1].values, [3 / 12, 4 / 12, 5 / 12, 6, 8, 10, 120 / 22])
    np.testing.assert_allclose(fit.transitions[0].values, [[0.9, 0.1, 0], [0, 1, 0], [np.nan] * 3])
    assert fit.pooled_transitions.metadata["Counts"] == [[11, 1, 1], [0, 4, 0], [0, 1, 4]]
    np.testing.assert_array_equal(
        fit.sequence[0].values[5:10], [[20, 1], [22, np.nan], [24, np.nan], [26, np.nan], [28, 1]]
    )


def test_a_longer_step_does_not_leap_a_short_gap():
    fit = States(n_states=2, span="whole").compute(
        [planted([0] * 7 + [-1] + [1] * 8, 1.0), planted([0, 0, 0, 1, 1], 3.0)]
    )
    assert fit.measures[0].metadata["NumberOfTransitions"] == 0 and fit.measures[1].metadata["NumberOfTransitions"] == 1


def test_connectivity_pools_a_persons_runs_and_is_missing_where_unvisited():
    runs = [planted([0] * 9 + [1] * 3), planted([0] * 2 + [1] * 10, offset=0.01), planted([0] * 6 + [2] * 6)]
    own = States(n_states=3).compute(runs, participants=["a", "a", "b"]).connectivity
    edges = [result.values[:, *np.triu_indices(4, 1)] for result in own]
    np.testing.assert_allclose(edges[0], [PATTERNS[0], PATTERNS[1] + 0.01, [np.nan] * 6], atol=1e-6)
    np.testing.assert_array_equal(edges[0], edges[1])
    assert np.isnan(edges[2]).all(axis=1).tolist() == [False, True, False]
    assert np.isnan(States(n_states=3, min_time=13).compute(runs).connectivity[2].values).all()


def test_the_repetition_time_does_not_change_a_measure():
    def sampled(step):
        return planted((np.arange(0, 360, step) // 60 % 3).astype(int), step)

    fit = States(n_states=3).compute([sampled(step) for step in (0.75, 1.5, 2.0, 3.0)])
    assert fit.model.metadata["WindowStep"] == 3
    for measures in fit.measures:
        np.testing.assert_allclose(measures.values, [*[1 / 3] * 3, *[60] * 3, 5 * 60 / 357], rtol=1e-9)


def test_the_length_of_a_run_does_not_change_its_dwell_times():
    rng = np.random.default_rng(0)
    labels = (
        np.cumsum((rng.random((1200, 200)) < 1 / 20) * rng.integers(1, 3, (1200, 200)), axis=1)
        + np.arange(1200)[:, None]
    )
    runs = [planted(own[: 200 if at % 2 else 50] % 3) for at, own in enumerate(labels)]

    def long_over_short(span):
        fit = States(n_states=3, n_init=1, n_splits=0, span=span).compute(runs)
        dwell = np.array([measures.values[3:6] for measures in fit.measures])
        leaving = np.array([1 - matrix.values.diagonal() for matrix in fit.transitions])
        return [np.nanmean(values[1::2]) / np.nanmean(values[::2]) for values in (dwell, leaving)]

    dwell, leaving = long_over_short("whole")
    assert long_over_short("shortest") == pytest.approx([1, 1], abs=0.07) and dwell > 1.2 and leaving < 0.85


def test_the_length_of_a_run_does_not_change_its_metastate_measures():
    signals = np.split(slow_signals(300 * 10, 6, np.random.default_rng(0)), 10)
    method = SlidingWindow(taper_sigma=0.0)
    runs = [method.compute(run[:count], repetition_time=2.0) for count in (80, 300) for run in signals]
    equal, whole = (
        np.array([own.values for own in Metastates(basis="pca", span=span).compute(runs).measures])
        for span in ("shortest", "whole")
    )
    np.testing.assert_array_equal(equal[10:], equal[:10])
    assert (whole[10:, 0] > 2 * whole[:10, 0]).all()


def test_one_very_short_run_does_not_shorten_everybody():
    fit = States(n_states=2).compute(
        [planted([0] * 20 + [1] * 20)] * 3 + [planted([0, 0, 1, 1])], participants=[*"abcd"]
    )
    assert (
        fit.measures[0]["dwell_1"] == 40
        and np.isnan(fit.measures[3]["dwell_1"])
        and fit.measures[3]["fraction_1"] == 0.5
    )
    assert "1 run had fewer, and got n/a there (d)" in fit.model.metadata["Notes"][1]


@pytest.fixture(scope="module")
def cohort():
    simulation = SimTB(n_volumes=150, n_states=3, effect=0)
    return [named(simulation.run(at).signals, "abcdefghij") for at in range(22)]


def windows_of(signals, **options):
    return [SlidingWindow(**options).compute(run, repetition_time=2.0) for run in signals]


@pytest.mark.parametrize(
    "method", [States(n_states=3, n_init=3), Metastates(n_patterns=3, n_init=2), Metastates(basis="kmeans", n_init=2)]
)
def test_a_saved_model_describes_new_people_by_the_names_of_their_regions(cohort, method):
    fit = method.compute(windows_of(cohort))
    again = type(method)().compute(windows_of([run[run.columns[::-1]] for run in cohort[3:5]]), model=fit.model)
    for one, other in zip(again.measures, fit.measures[3:5], strict=True):
        np.testing.assert_array_equal(one.values, other.values)
    with pytest.raises(InputError, match=r"length = 60\.0, but those of the saved model have 44\.0"):
        method.compute(windows_of(cohort[:1], length=60.0), model=fit.model)
    with pytest.raises(InputError, match="differ in j"):
        method.compute(windows_of([cohort[0].iloc[:, :9]]), model=fit.model)


def test_the_models_of_a_release_still_apply():
    runs, saved = [planted([2] * 6 + [0] * 6 + [1] * 6)], Path(__file__).parents[1] / "saved"
    states = States().compute(runs, model=load_array(saved / "0.4.0_states.npz"))
    assert states.sequence[0]["state"].tolist() == [3] * 6 + [1] * 6 + [2] * 6
    levels = Metastates().compute(runs, model=load_array(saved / "0.4.0_metastates.npz")).levels[0]
    np.testing.assert_allclose(
        levels.values[::6, 3:], [[-0.53627, -1.89038], [1.07253, 0.21004], [-1.34067, 0.63013]], atol=1e-5
    )


def test_a_saved_model_keeps_its_span_and_refuses_other_denoising(cohort):
    runs = windows_of([run[: 100 + 2 * at] for at, run in enumerate(cohort)])
    fit = States(n_states=3, n_init=1, span="whole").compute(runs)
    np.testing.assert_array_equal(States().compute(runs, model=fit.model).measures[-1], fit.measures[-1])
    with pytest.raises(InputError, match="saved model has 3"):
        States(n_states=7).compute(runs, model=fit.model)
    runs[0].metadata["Strategy"] = "simple+gsr"
    with pytest.raises(InputError, match=r"Strategy = simple\+gsr"):
        States().compute(runs[:1], model=fit.model)


@pytest.mark.parametrize("method", [States(n_init=1), Metastates(basis="pca")])
def test_predict_refuses_regions_in_another_order(cohort, method):
    with pytest.raises(InputError, match="another order"):
        method.fit(windows_of(cohort[:2])).predict(windows_of([cohort[0].iloc[:, ::-1]])[0])


def test_a_group_test_says_when_censoring_goes_with_the_contrast(cohort):
    gapped = [run.drop(range(60, 64 + at % 3)).reindex(run.index) if at % 2 else run for at, run in enumerate(cohort)]
    people = pd.DataFrame({"participant_id": [f"sub-{at}" for at in range(22)], "group": [0, 1] * 11})
    people["n_censored"] = [run.isna().sum().max() for run in gapped]
    table = feature_table(Metastates(basis="pca").compute(windows_of(gapped)).measures, people)
    for formula, warns in (("group", True), ("group + n_censored", False)):
        notes = GroupGLM(formula=formula, contrast="group", n_permutations=0).compute(table, people).metadata["Notes"]
        assert any("add n_censored" in note for note in notes) == warns


def test_a_region_that_many_lack_is_dropped_and_one_that_few_lack_is_not(cohort):
    lacking = [run.assign(a=1.0) if at < 2 else run.assign(j=1.0) if at == 2 else run for at, run in enumerate(cohort)]
    fit = States(n_states=3, n_init=3).compute(windows := windows_of(lacking))
    assert fit.model.metadata["DroppedRegions"] == ["a"] and np.isfinite(fit.model.values[:, 1, 9]).all()
    assert np.isnan(fit.connectivity[2].values[:, 9]).all()
    distances = np.nansum(np.abs(windows[2].values[:, None] - fit.model.values[:, *np.triu_indices(10, 1)]), axis=2)
    np.testing.assert_array_equal(fit.sequence[2]["state"], distances.argmin(axis=1) + 1)


def test_split_halves_tell_real_states_from_noise(cohort):
    rng, method = np.random.default_rng(0), States(n_states=3, n_init=3)
    common = [rng.normal(size=(150, 20)) @ (np.eye(20) + np.kron(np.eye(4), np.ones((5, 5)))) for _ in range(22)]
    real, noise = (method.compute(windows_of(runs)).summary for runs in (cohort, common))
    assert real["split_half_r_specific"].min() > 0.9 and noise["split_half_r_specific"].mean() < 0.5
    personal = method.compute(windows_of([slow_signals(150, 20, rng) for _ in range(22)])).summary
    assert personal["split_half_r_specific"].mean() > -0.02  # halves that share nothing must not come out as opposites
    assert noise["split_half_r"].min() > 0.9  # which is why the plain correlation says little


def test_gifts_state_statistics(gift):
    expected, table = np.load(gift / "states_cohort/gift.npz"), tsv(gift / "states_cohort/state_statistics.tsv")
    for labels, matrix, (_, row) in zip(
        expected["labels"], expected["transition_matrix"], table.iterrows(), strict=True
    ):
        breaks, dwell = np.arange(154) == 0, row.filter(like="dwell").to_numpy(float)
        counts = count_transitions(labels, breaks, 5)
        np.testing.assert_allclose(mean_dwell(labels, breaks, 5), np.where(dwell > 0, dwell, np.nan), atol=1e-8)
        np.testing.assert_allclose(
            probabilities(counts), np.where(counts.any(axis=1)[:, None], matrix, np.nan), atol=1e-8
        )
        assert counts.sum() - counts.trace() == row["n_transitions"]


@pytest.fixture
def sequence():
    """State 1 has its windows' middles at 10 to 48 s, and state 2 at 50 to 78 s. The run has 44 volumes."""
    return States(n_states=2).compute([planted([0] * 20 + [1] * 15)]).sequence[0]


def test_occupancy_by_events_allows_for_the_delay_and_for_overlap(sequence):
    events = pd.DataFrame({"onset": [15, 35, 61], "duration": [20, 20, 0], "trial_type": ["rest", "task", "cue"]})
    occupancy = StateOccupancy().compute(sequence, events)
    assert occupancy.metadata["SecondsByLabel"] == {"cue": 2, "rest": 20, "task": 20, "(none)": 28}
    np.testing.assert_allclose(occupancy.values, [[0, 1], [1, 0], [0.5, 0.5], [5 / 14, 9 / 14]])
    np.testing.assert_allclose(excess(occupancy).values[1], [15 / 35, -15 / 35])
    marked = events.assign(heat=[45.3, None, None], rating=[1, 2, None], duration=40)
    both = StateOccupancy(column=["heat", "rating"], delay=0).compute(sequence, marked)
    assert both.metadata["SecondsByLabel"] == {"heat": 40, "rating": 60, "(none)": 10}
    indicators = StateOccupancy(column=["heat", "rating"], delay=0).compute(sequence, marked.assign(heat=[1, 0, 0]))
    np.testing.assert_array_equal(indicators, both)


def test_occupancy_by_a_label_for_each_volume(sequence):
    occupancy = StateOccupancy().compute(sequence, ["N3"] * 2 + ["wake"] * 23 + ["N2"] * 19)
    assert list(occupancy.labels["label"]) == ["N2", "N3", "wake"]
    np.testing.assert_array_equal(occupancy.values, [[0, 1], [np.nan] * 2, [1, 0]])


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ({"onset": [846, 900], "duration": 9, "trial_type": "a"}, "from 846 to 900 s, but the run lasts only 88 s"),
        ({"onset": [8], "duration": 9, "kind": "a"}, "no column 'trial_type'"),
        ({"onset": [8, None], "duration": 9, "trial_type": "a"}, "needs an onset"),
        ({"stage": ["wake"] * 43 + ["Wake"]}, "'Wake' and 'wake' differ only in spelling"),
        ({"stage": ["a"] * 43}, "43 labels for 44 volumes"),
    ],
)
def test_labels_that_do_not_fit_the_run_are_refused(sequence, events, message):
    with pytest.raises(InputError, match=message):
        StateOccupancy().compute(sequence, events)
