import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind
from sklearn.covariance import graphical_lasso

from connflow.errors import Excluded, InputError
from connflow.labeled import LabeledArray
from connflow.methods import Denoising, SlidingWindow, variability
from tests.helpers import band_limited, confounds_table, slow_signals, tsv


def weighted_z(signals, weights):
    kept = np.isfinite(signals[:, 0])
    covariance = np.cov(signals[kept].T, aweights=weights[kept])
    spread = np.sqrt(covariance.diagonal())
    return np.arctanh((covariance / np.outer(spread, spread))[np.triu_indices(len(spread), 1)])


def taper(n_volumes, start, width, sigma):
    distances = np.arange(n_volumes)[:, None] - np.arange(start, start + width)
    return np.exp(-0.5 * (distances / sigma) ** 2).sum(axis=1)


@pytest.mark.parametrize("n_regions", [2, 7, 150])
def test_a_box_gives_plain_correlations_and_nothing_is_filtered(n_regions):
    rng = np.random.default_rng(0)
    signals = 1e4 + rng.normal(size=(60, n_regions)) + np.linspace(0, 90, 60)[:, None] * rng.normal(size=n_regions)
    method, upper = SlidingWindow(length=44.9, taper_sigma=0.0), np.triu_indices(n_regions, 1)
    expected = np.arctanh([np.corrcoef(signals[at : at + 22].T)[upper] for at in range(39)])
    windows = method.compute(signals, repetition_time=2.0)
    np.testing.assert_allclose(windows, expected, atol=1e-9)
    np.testing.assert_allclose(method.compute(signals, repetition_time=2.0, dtype=np.float32), expected, atol=1e-4)
    assert [windows.metadata[f"Window{key}"] for key in ("Start", "Step", "Length")] == [22, 2, 44]


def test_tapered_windows_are_weighted_correlations_without_the_censored_volumes():
    signals = slow_signals(90, 5, np.random.default_rng(0))
    signals[[3, 20, 21]], signals[50:60] = np.nan, np.nan
    windows = SlidingWindow().compute(signals, repetition_time=2.0)
    missing = [at for at in range(69) if np.isfinite(signals[at : at + 22, 0]).sum() < 0.7 * 22]
    assert windows.metadata["MissingWindows"] == missing and 0 < len(missing) < 30
    expected = np.array([weighted_z(signals, taper(90, at, 22, 3)) for at in range(69)])
    expected[missing] = np.nan
    np.testing.assert_allclose(windows, expected, atol=2e-6)  # the taper is cut at 5 SD


def test_the_end_of_a_run_does_not_reach_its_first_window():
    signals = slow_signals(80, 4, np.random.default_rng(0))
    altered = np.vstack([signals[:-5], 100 * signals[-5:]])
    one, other = (SlidingWindow().compute(each, repetition_time=2.0).values[:30] for each in (signals, altered))
    np.testing.assert_allclose(one, other, atol=1e-10)


@pytest.mark.parametrize(("seconds", "step"), [(2.0, 6.0), (2.0, 3.0), (0.8, 2.0), (3.0, 2.0), (2.0, 70.0)])
def test_a_step_is_exact_in_seconds(seconds, step):
    signals, width = slow_signals(140, 4, np.random.default_rng(0)), round(44 / seconds)
    windows = SlidingWindow(step=step).compute(signals, repetition_time=seconds)
    starts = np.arange(0, 140 - width + 1e-6, step / seconds).round(6)
    shapes = [
        (1 - at % 1) * taper(140, int(at), width, 6 / seconds) + at % 1 * taper(140, int(at) + 1, width, 6 / seconds)
        for at in starts
    ]
    np.testing.assert_allclose(windows, [weighted_z(signals, shape) for shape in shapes], atol=2e-6)


def test_constant_regions_flat_stretches_and_copies():
    signals = slow_signals(70, 4, np.random.default_rng(0))
    signals[:, 1], signals[:25, 2], signals[:, 3] = 7.0, 1.0, -2 * signals[:, 0]
    windows = SlidingWindow(taper_sigma=0.0).compute(signals, repetition_time=2.0)
    assert windows.metadata["MissingRegions"] == ["2"] and windows.metadata["MissingWindows"] == [0, 1, 2, 3]
    assert np.isfinite(windows.values[4:]).all(axis=0).tolist() == [False, True, True, False, False, True]
    np.testing.assert_allclose(windows.values[4:, 2], -np.arctanh(1 - 1e-7), atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"low_pass": 0.15, "despike": True}, {"high_pass_by": "butterworth"}])
@pytest.mark.parametrize("denoising", [{}, {"low_pass": 0.2, "detrend": True}])
def test_cleaning_brings_no_confound_back(options, denoising):
    rng, table = np.random.default_rng(0), confounds_table(150, spikes=[30, 31, 90])
    table.iloc[:, :6] = table.iloc[:, :6].cumsum()
    signals, confounds = (
        slow_signals(150, 5, rng),
        LabeledArray(table.to_numpy(), ("volume", "confound"), {"confound": table.columns}),
    )
    method, results = SlidingWindow(**options), []
    for size in (0, 100):
        raw = LabeledArray(
            signals + size * table.iloc[:, :5].to_numpy(), ("volume", "region"), {"region": pd.Index([*"abcde"])}
        )
        denoised, denoiser = Denoising(strategy="mine", columns=["trans_*", "rot_*"], **denoising).denoise(
            raw, 2.0, confounds, None, (None, None)
        )
        results.append(method.clean(denoised, design=denoiser.design).values)
    np.testing.assert_allclose(*results, atol=1e-8)
    if not options:
        assert np.abs(denoiser.removed.T @ results[0][denoiser.kept]).max() < 1e-9
    with pytest.raises(InputError, match="bring the confounds back"):
        method.clean(denoised)


def test_the_default_high_pass_is_one_cycle_per_window():
    times = 2.0 * np.arange(300)[:, None]
    waves = np.sin(2 * np.pi * times * np.array([0.2, 0.7, 1.3, 3]) / 44)
    left = SlidingWindow().clean(waves, repetition_time=2.0).values.var(axis=0) / waves.var(axis=0)
    assert (left[:2] < 0.02).all() and (left[2:] > 0.97).all()


def test_despiking_tames_a_spike_and_leaves_the_rest():
    signals = np.random.default_rng(0).normal(size=(2000, 3))
    signals[70] = 30
    cleaned = SlidingWindow(despike=True, high_pass=0).clean(signals, repetition_time=2.0).values
    assert (cleaned[70] > 3).all() and (cleaned[70] < 4.3).all()
    assert np.mean(np.abs(cleaned - signals + signals.mean(axis=0)) > 1e-9) < 0.005
    with pytest.warns(UserWarning, match="never filters"):
        SlidingWindow(despike=True).compute(signals, repetition_time=2.0)


@pytest.mark.parametrize("kind", ["correlation", "partial_correlation"])
def test_l1_windows_are_the_graphical_lasso(kind):
    signals, upper = slow_signals(40, 8, np.random.default_rng(0)), np.triu_indices(8, 1)
    windows = SlidingWindow(taper_sigma=0.0, alpha=0.15, kind=kind).compute(
        np.c_[signals, np.ones(40)], repetition_time=2.0
    )
    for at in (0, 9, 18):
        ridged = np.corrcoef(signals[at : at + 22].T) + 0.15 * np.eye(8)
        covariance, precision = graphical_lasso(ridged, 0.15, tol=1e-10, enet_tol=1e-12)
        matrix = covariance if kind == "correlation" else -precision
        expected = (matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal())))[upper]
        np.testing.assert_allclose(np.tanh(windows.values[at][np.isfinite(windows.values[at])]), expected, atol=1e-4)


def test_alpha_is_chosen_on_volumes_outside_the_window():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(120, 12))
    alphas = [
        SlidingWindow(alpha="cv").compute(signals, repetition_time=2.0).metadata["WindowAlpha"]
        for signals in (noise, noise + 3 * rng.normal(size=(120, 1)))
    ]
    assert alphas[0] > 0.2 and alphas[1] < 0.06  # its own volumes would choose the smallest for both


def test_variability_does_not_depend_on_the_length_of_the_run():
    rng, method = np.random.default_rng(0), SlidingWindow()
    short, long = (
        [method.compute(rng.normal(size=(n, 12)), repetition_time=2.0) for _ in range(60)] for n in (90, 400)
    )
    plain = [[windows.values.std(axis=0).mean() for windows in group] for group in (short, long)]
    corrected = [[np.nanmean(variability(windows).values) for windows in group] for group in (short, long)]
    assert np.mean(plain[0]) / np.mean(plain[1]) < 0.88 and ttest_ind(*plain).pvalue < 1e-20
    assert np.mean(corrected[0]) / np.mean(corrected[1]) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("censored", [np.r_[50:58, 130:138], np.arange(3, 200, 6)])
@pytest.mark.parametrize("smooth", [False, True])
def test_variability_does_not_depend_on_censoring(censored, smooth):
    rng, method, ratios = np.random.default_rng(0), SlidingWindow(), []
    for seed in range(30):
        signals = band_limited(400, 12, 80, seed)[:200] if smooth else rng.normal(size=(200, 12))
        gapped = signals.copy()
        gapped[censored] = np.nan
        cleaned = (method.clean(run, repetition_time=2.0) for run in (gapped, signals))
        ratios.append(np.divide(*(np.nanmean(variability(method.compute(run)).values) for run in cleaned)))
    assert np.mean(ratios) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("options", "n_volumes", "error", "message"),
    [
        ({}, 18, Excluded, "36 s of usable data but length is 44 s"),
        ({"length": 5.0}, 50, InputError, "under 4 volumes"),
        ({"kind": "partial_correlation"}, 50, InputError, "set alpha"),
        ({"low_pass": 0.3}, 50, InputError, "Nyquist"),
        ({"high_pass": 0.22}, 50, Excluded, "degrees of freedom"),
    ],
)
def test_what_cannot_be_windowed_says_why(options, n_volumes, error, message):
    with pytest.raises(error, match=message):
        SlidingWindow(**options).clean(np.random.default_rng(0).normal(size=(n_volumes, 3)), repetition_time=2.0)


def test_too_many_values_are_refused_before_any_work():
    with pytest.raises(InputError, match="use a longer step"):
        SlidingWindow(step=0.01).compute(np.random.default_rng(0).normal(size=(500, 400)), repetition_time=2.0)


def test_gifts_cleaning_and_windows(gift):
    signals, expected = (
        tsv(gift / "windows_nitime/timeseries.tsv").to_numpy(),
        np.load(gift / "windows_nitime/gift.npz"),
    )

    def like_gift(width=22, **options):
        return SlidingWindow(
            **{"length": width * 1.89, "taper_sigma": 3 * 1.89, "weighting": "gift", "high_pass": 0} | options
        )

    def windows(method, part):
        return method.compute(part - part.mean(axis=0), repetition_time=1.89).values

    whole = {"detrend": 3, "despike": "gift", "low_pass": 0.15}
    cleaning = {f"detrend{level}": {"detrend": level} for level in (1, 2, 3)} | {
        "despiked": {"detrend": 3, "despike": "gift"},
        "lowpassed": whole,
        "bandpassed": whole | {"high_pass": 0.01, "high_pass_by": "butterworth"},
    }
    found = {name: like_gift(**options).clean(signals, repetition_time=1.89) for name, options in cleaning.items()}
    found |= {
        "fnc_w29_default": like_gift(29, **whole).compute(found["lowpassed"]),
        "fnc_w22_demeaned": windows(like_gift(), signals),
        "fnc_w30_odd_length": windows(like_gift(30), signals[:249, :10]),
        "fnc_w22_masked": windows(like_gift(weighting="gift_masked"), signals[:, :10]),
        "l1_fnc": windows(like_gift(alpha=0.127), signals[:, :6]),
        "l1_partial": np.tanh(windows(like_gift(alpha=0.127, kind="partial_correlation"), signals[:, :6])),
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=0, atol=1e-3 if "l1" in name else 1e-8, err_msg=name)
    stepped = windows(like_gift(step=3 * 1.89), signals)
    np.testing.assert_allclose(stepped, expected["fnc_w22_demeaned"][::3], rtol=0, atol=1e-8)
