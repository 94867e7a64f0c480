import numpy as np
import pytest
from scipy import stats
from sklearn.cluster import KMeans

from connflow.errors import InputError
from connflow.methods.simtb import SimTB, four_state_demo
from connflow.methods.simtb_images import source_images, source_maps
from connflow.methods.simtb_signals import draw_modules, haemodynamic_response, state_correlations, switching_run
from connflow.methods.simtb_states import draw_states, occupancy, state_agreement, states_at, visits
from connflow.methods.simulation import Simulation


def test_the_four_state_demo_has_simtbs_sequence_and_modules():
    run = four_state_demo(np.random.default_rng(0))
    assert run.signals.shape == (148, 10) and run.repetition_time == 2
    stays = visits(run.states, 1)
    assert stays["state"].tolist() == [0, 1, 2, 3, 1] and stays["duration"].tolist() == [35, 23, 40, 28, 22]
    times = np.arange(0, 33, 2.0)
    response = np.exp(-times) * (times**5 / 120 - times**14 / 87_178_291_200 / 3)
    power = np.sum((response / response.sum()) ** 2)
    first_and_last_nodes = [
        [[1, 1, 1, -1, -1, -1, -1, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 1, 1, 1]],
        [[1, 1, 1, 0, 0, 0, -1, -1, -1, -1], [-1, -1, -1, 0, 0, 0, 1, 1, 1, 1]],
        [[1, 1, 1, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 1, 1, 1]],
        [[1, 1, 1, 1, 1, 1, 0, 0, -1, -1], [-1, -1, -1, -1, -1, -1, 0, 0, 1, 1]],
    ]
    expected = np.array(first_and_last_nodes) * 0.5 * power / (0.625 * power + 0.01)
    expected[:, 0, 0] = expected[:, 1, 9] = 1
    np.testing.assert_allclose(run.correlations[:, [0, 9]], expected)


@pytest.mark.parametrize(("seconds", "noise"), [(2.0, 0.1), (1.0, 0.5), (3.0, 0.0)])
def test_signals_have_their_states_correlation(seconds, noise):
    run = SimTB(n_volumes=20_000, repetition_time=seconds, noise=noise, n_states=2, dwell=2000).run(0)
    for state, expected in enumerate(run.correlations):
        # 0.07 is over four standard errors at the shortest repetition time.
        np.testing.assert_allclose(np.corrcoef(run.signals[run.states == state].T), expected, atol=0.07)
    assert (run.signals - run.clean).std() == pytest.approx(noise, rel=0.01)


def test_the_delay_is_how_long_covariance_lags_behind_a_switch():
    rng, period = np.random.default_rng(0), np.repeat([0, 1], 20)
    modules = np.array([[1, 1], [1, -1]])
    run = switching_run(rng, modules, np.tile(period, 20_000), repetition_time=2.0, noise=0)
    after = run.signals.prod(axis=1).reshape(-1, 40).mean(axis=0)
    level = 0.5 * np.sum(haemodynamic_response(2.0) ** 2)
    # A step delayed by d volumes has the area 20 - 2d over the 20 volumes that follow the switch.
    assert 2.0 * (20 - (after[:20] - after[20:]).sum() / (2 * level)) / 2 == pytest.approx(run.delay, abs=0.3)


def test_the_first_volume_varies_as_much_as_any():
    rng = np.random.default_rng(0)
    first = [four_state_demo(rng).clean[0] for _ in range(500)]
    assert np.var(first) == pytest.approx(0.625 * np.sum(haemodynamic_response(2.0) ** 2), rel=0.12)


def test_visits_have_their_mean_length_and_start_in_equilibrium():
    rng, dwells = np.random.default_rng(0), np.array([90.0, 30, 30])
    summary = occupancy(draw_states(rng, dwells, 200_000, 1.5), 3, 1.5)
    np.testing.assert_allclose(summary["dwell"], dwells, rtol=0.04)
    np.testing.assert_allclose(summary["fraction"], [0.6, 0.2, 0.2], atol=0.015)
    short = np.array([draw_states(rng, dwells, 20, 5.0) for _ in range(3000)])
    np.testing.assert_allclose((short == 0).mean(axis=0), 0.6, atol=0.035)
    assert (short[:, :4] != short[:, 1:5]).mean() == pytest.approx(5 / dwells.mean(), rel=0.1)


@pytest.mark.parametrize("effect", [0, 2])
def test_only_patients_stay_longer_and_only_in_the_first_state(effect):
    simtb = SimTB(n_volumes=20_000, repetition_time=4, n_states=3, dwell=40, effect=effect)
    control, patient = (occupancy(simtb.run(number).states, 3, 4)["dwell"] for number in (0, 1))
    np.testing.assert_allclose([control, patient], [[40, 40, 40], [40 * (1 + effect), 40, 40]], rtol=0.08)


def test_occupancy_counts_cut_visits_and_unvisited_states():
    assert occupancy(np.array([2, 2, 2, 0, 2]), 3, 2.0).to_numpy().tolist() == [[0.2, 2], [0, 0], [0.8, 4]]


def test_people_share_states_but_not_sequences_whatever_the_cohorts_size():
    one, other = SimTB().run(0), SimTB().run(2)
    assert np.array_equal(one.correlations, other.correlations) and not np.array_equal(one.states, other.states)
    assert np.array_equal(SimTB(n_participants=3).run(2).signals, other.signals)
    assert not np.array_equal(SimTB(random_state=1).run(2).signals, other.signals)
    assert not SimTB(n_states=1).run(1).states.any()


@pytest.mark.parametrize("seed", range(5))
def test_the_most_states_of_the_fewest_sources_all_differ(seed):
    matrices = state_correlations(draw_modules(np.random.default_rng(seed), 10, 4), repetition_time=2, noise=0)
    assert len(np.unique(matrices, axis=0)) == 10


def test_plain_windows_and_k_means_recover_the_default_cohort():
    runs, edges = [SimTB().run(number) for number in range(24)], np.triu_indices(10, 1)
    starts = np.arange(0, 400 - 22, 2)
    windows = [np.corrcoef(run.signals[start : start + 22].T)[edges] for run in runs for start in starts]
    found = KMeans(4, n_init=3, random_state=0).fit_predict(np.arctanh(windows))
    true = np.concatenate([states_at(run.states, 2 * starts + 22, 2, run.delay) for run in runs])
    assert state_agreement(found, true) > 0.88
    first = np.bincount(found[true == 0]).argmax()
    dwell = [occupancy(labels, 4, 4)["dwell"][first] for labels in found.reshape(24, -1)]
    assert stats.ttest_ind(dwell[1::2], dwell[::2]).statistic > 4


def test_agreement_matches_labels_one_to_one_and_skips_missing_windows():
    true = np.array([0, 0, 0, 1, 1, 2])
    assert state_agreement(np.array([3, 3, np.nan, 1, 1, 2]), true) == 1
    assert state_agreement(np.arange(6.0), true) == 3 / 6
    assert state_agreement(np.ones(6), true) == 3 / 6
    # Matching the largest count first would give 3 of 7.
    assert state_agreement(np.array([1, 1, 1, 1, 1, 2, 2]), np.array([0, 0, 0, 1, 1, 0, 0])) == 4 / 7
    assert np.isnan(state_agreement(np.full(6, np.nan), true))


def test_a_time_shows_the_state_of_one_delay_earlier():
    assert states_at(np.arange(5), np.array([0, 4.9, 5, 99]), 2.0, delay=3).tolist() == [0, 0, 1, 4]


def test_maps_peak_at_one_stay_on_the_disc_and_hardly_overlap():
    for simtb in (SimTB(), SimTB(n_sources=30, image_size=100), SimTB(image_size=16)):
        maps, mask = simtb.maps(), simtb.mask()
        assert (maps.max(axis=1) == 1).all() and not maps[:, ~mask].any()
        assert mask.mean() == pytest.approx(np.pi / 4, rel=0.04)
        assert np.abs(np.corrcoef(maps[:, mask]) - np.eye(len(maps))).max() < 0.2


def test_a_source_shifts_turns_and_spreads_by_what_is_asked():
    def first(shift=0j, turn=0.0, spread=1.0):
        weights = source_maps(100, np.full(20, shift), np.full(20, turn), np.full(20, spread))[0]
        points = np.arange(10_000) % 100 + 1j * (np.arange(10_000) // 100)
        centre = np.average(points, weights=weights)
        return centre, np.average((points - centre) ** 2, weights=weights), weights

    centre, axis, weights = first()
    assert first(shift=2 - 3j)[0] - centre == pytest.approx(2 - 3j)
    assert first(turn=0.3)[1] / axis == pytest.approx(np.exp(0.6j))
    np.testing.assert_allclose(first(spread=2.0)[2] ** 2, weights, atol=1e-12)


@pytest.mark.parametrize("varying", [{}, {"shift": 1}, {"rotation": 20}, {"spread": 0.3}])
def test_each_kind_of_variability_moves_a_persons_maps(varying):
    simtb = SimTB(n_volumes=20, **{"shift": 0, "rotation": 0, "spread": 0} | varying)
    spread = (simtb.images(0).maps - simtb.maps())[:, simtb.mask()].std()
    assert spread > 0.015 if varying else spread == pytest.approx(0.005, rel=0.03)


@pytest.mark.parametrize("cnr", [0.5, 3])
def test_images_are_the_sources_in_a_baseline_at_the_stated_cnr(cnr):
    simtb = SimTB(cnr=cnr)
    images, mask = simtb.images(1), simtb.mask()
    np.testing.assert_allclose(np.ptp(images.timecourses, axis=0), 1)
    np.testing.assert_allclose(stats.zscore(images.timecourses), stats.zscore(simtb.run(1).clean), atol=1e-12)
    clean = 800 + 8 * images.timecourses @ images.maps[:, mask]
    spreads, cut = np.sort(clean.std(axis=0)), int(0.15 * mask.sum())
    errors = images.bold[:, mask] - clean
    assert spreads[cut:-cut].mean() / errors.std() == pytest.approx(cnr, rel=0.01) and abs(errors.mean()) < 0.005


def test_noise_is_rician_on_the_disc_and_rayleigh_around_it():
    simtb, rng = SimTB(), np.random.default_rng(0)
    images = source_images(rng, simtb.maps(), simtb.run(0).clean, simtb.mask(), cnr=0.0005)
    assert 1 < 800 / images.noise < 2  # where Rice is far from Gauss
    for voxels, level in ((simtb.mask(), 800), (~simtb.mask(), 0)):
        values, law = images.bold[:, voxels].astype(float), stats.rice(level / images.noise, scale=images.noise)
        np.testing.assert_allclose([values.mean(), values.std()], [law.mean(), law.std()], rtol=0.005)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SimTB(n_states=0).run(0), "n_states: got 0"),
        (lambda: SimTB().run(24), "rows are 0 to 23"),
        (lambda: SimTB().images(-1), "no participant in row -1"),
        (lambda: SimTB(n_sources=100, image_size=49).maps(), "need at least 50"),
        (lambda: SimTB(n_volumes=20_000).images(0), "lower n_volumes or image_size"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_fmriprep_models_signals_follow_its_states():
    simulation = Simulation(n_states=3, n_volumes=2000, voxel_size=10, effect=0.5)
    head, states = simulation.head(), simulation.states(1)
    signals, matrices = simulation.run(head, 1).signals, simulation.state_correlations(head.regions, "patient")
    for state in range(3):
        errors = np.sqrt(np.mean((np.corrcoef(signals[states == state].T) - matrices) ** 2, axis=(1, 2)))
        assert errors[state] < 0.06 and np.delete(errors, state).min() > 0.2


def test_the_fmriprep_models_groups_differ_only_in_the_planted_edges():
    simulation = Simulation(n_states=3)
    regions = simulation.head().regions
    difference = simulation.state_correlations(regions, "patient") - simulation.state_correlations(regions, "control")
    static = Simulation().correlation(regions, "patient") - Simulation().correlation(regions, "control")
    np.testing.assert_allclose(difference, [static] * 3, atol=1e-12)
    controls, patients = ([simulation.states(number) for number in range(first, 8, 2)] for first in (0, 1))
    assert np.array_equal(controls, patients) and len(np.unique(controls, axis=0)) == 4
