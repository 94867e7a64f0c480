import json
import shutil

import numpy as np
import pandas as pd
import pytest
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds_strategy

from connflow.errors import Excluded, InputError
from connflow.io.confounds import read_confounds
from connflow.labeled import as_labeled
from connflow.methods import Connectivity, Denoising
from connflow.methods.compcor import cosine_drifts
from connflow.methods.strategies import STRATEGIES
from tests.helpers import MOTION, confounds_table, save_image, save_table, tsv, write

BAND = {"high_pass": 0.01, "low_pass": 0.08}
SIGNALS = 500 + np.random.default_rng(1).normal(size=(300, 6))
FORMS = ("", "_derivative1", "_power2", "_derivative1_power2")
M12, M24 = ([name + form for name in MOTION for form in FORMS[:count]] for count in (2, 4))
TISSUES, GLOBAL, COSINES = ["white_matter", "csf"], ["global_signal"], ["cosine00", "cosine01"]
EXPANDED = [name + form for name in TISSUES for form in FORMS]
ACOMPCOR = [*M12, *COSINES, *(f"{mask}_comp_cor_0{at}" for mask in "wc" for at in range(5))]
COMPCOR = [*M24, *COSINES, *(f"a_comp_cor_0{at}" for at in range(7))]
COLUMNS = {
    "none": [],
    "24P": M24,
    "27P": M24 + TISSUES + GLOBAL,
    "36P": M24 + EXPANDED + [f"global_signal{form}" for form in FORMS],
    "acompcor": ACOMPCOR,
    "acompcor_gsr": ACOMPCOR + GLOBAL,
    "gsr_only": GLOBAL,
    "simple": M24 + TISSUES + COSINES,
    "simple+gsr": M24 + TISSUES + COSINES + GLOBAL,
    **dict.fromkeys(["scrubbing", "scrubbing.2", "scrubbing.5"], M24 + EXPANDED + COSINES),
    **dict.fromkeys(["scrubbing.2+gsr", "scrubbing.5+gsr"], M24 + EXPANDED + COSINES + GLOBAL),
    "compcor": COMPCOR,
    "acompcor50": COMPCOR,
    "tcompcor": [*MOTION, *TISSUES, *COSINES, *(f"t_comp_cor_0{at}" for at in range(5))],
}


def denoise(signals=SIGNALS, confounds=None, strategy="27P", **settings):
    confounds = confounds_table(len(signals)) if confounds is None else confounds
    return Denoising(strategy=strategy, **settings).compute(signals, repetition_time=2.0, confounds=confounds)


def real_tables(data):
    paths = [
        *data.glob("fmriprep_confounds/*/*desc-confounds_*.tsv"),
        *data.glob("fmriprep_confounds/*/*preproc_*.tsv"),
    ]
    assert len(paths) == 7
    return sorted(paths)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_preset_takes_exactly_its_columns(strategy):
    table = confounds_table(300)
    others = [f"{mask}_comp_cor_0{at}" for mask in "awct" for at in range(7)] + COSINES + ["csf_wm", "tcompcor"]
    table[others] = np.random.default_rng(0).normal(size=(300, len(others)))
    table["std_dvars"] = 1.0
    write("c.json", json.dumps({f"a_comp_cor_0{at}": {"Mask": "combined"} for at in range(7)}))
    confounds = read_confounds(save_table("c.tsv", table[table.columns[::-1]]))
    used = denoise(confounds=confounds, strategy=strategy).metadata["ConfoundRegressors"]
    assert sorted(used) == sorted(COLUMNS[strategy])


def test_compcor_masks_are_told_apart_by_the_sidecar_in_every_version(data):
    for path in real_tables(data):
        table, sidecar = read_confounds(path), json.loads(path.with_suffix(".json").read_text())
        denoiser = Denoising().prepare(len(table.values), repetition_time=2, confounds=table)
        for mask in ("WM", "CSF"):
            kept = {name: entry for name, entry in sidecar.items() if entry.get("Mask") == mask and entry["Retained"]}
            strongest = sorted(kept, key=lambda name: -kept[name]["SingularValue"])[:5]
            assert [name for name in denoiser.regressors if name in kept] == strongest
            assert (f"Only {len(kept)} of 5 {mask} CompCor components exist." in denoiser.notes) == (len(kept) < 5)


@pytest.mark.parametrize("strategy", ["simple", "compcor", "scrubbing"])
def test_real_tables_give_nilearns_signals(data, tmp_path, strategy):
    for source in [path for path in real_tables(data) if "sub-128" in path.name or "sub-292" in path.name]:
        for extension in (".tsv", ".json"):
            shutil.copy(source.with_suffix(extension), f"sub-1_task-a_desc-confounds_timeseries{extension}")
        bold = save_image("sub-1_task-a_space-MNI_desc-preproc_bold.nii.gz", np.zeros((1, 1, 1, 1)))
        limits = {"fd_threshold": 0.5, "std_dvars_threshold": 1.5, "scrub": 0} if strategy == "scrubbing" else {}
        confounds, kept = load_confounds_strategy(str(bold), strategy, **limits)
        signals = SIGNALS[: len(confounds)]
        ours = denoise(signals, read_confounds(source), strategy, fd_thresh=limits.get("fd_threshold", 0))
        assert sorted(ours.metadata["ConfoundRegressors"]) == sorted(confounds)
        stretches = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
        kept = np.concatenate([stretch for stretch in stretches if len(stretch) >= 5 or not limits])
        np.testing.assert_array_equal(np.flatnonzero(np.isfinite(ours.values[:, 0])), kept)
        expected = signal.clean(signals, confounds=confounds, sample_mask=kept, detrend=False, standardize=None)
        np.testing.assert_allclose(ours.values[kept], expected - expected.mean(axis=0), atol=1e-7)


def test_cosines_equal_fmripreps(data):
    path = next(data.glob("fmriprep_confounds/v21*/sub-128*timeseries.tsv"))
    expected = tsv(path).filter(like="cosine")
    pd.testing.assert_frame_equal(pd.DataFrame(cosine_drifts(217, 2.02, 2)), expected, atol=1e-9)


def test_confounds_from_before_fmriprep_1_2_are_refused(data):
    with pytest.raises(InputError, match=r"older than 1\.2"):
        read_confounds(next(data.glob("fmriprep_confounds/v1.1*/*confounds.tsv")))


@pytest.mark.parametrize("spikes", [(), (40, 41, 42, 100)])
def test_filtering_equals_nilearns(spikes):
    table = confounds_table(300, spikes=spikes)
    kept, detrend = np.setdiff1d(np.arange(300), spikes), not spikes
    ours = denoise(confounds=table, columns=MOTION, filter_order=5, interpolation="spline", detrend=detrend, **BAND)
    expected = signal.clean(
        SIGNALS,
        confounds=table[MOTION],
        sample_mask=kept,
        t_r=2.0,
        detrend=detrend,
        standardize=None,
        extrapolate=False,
        **BAND,
    )
    np.testing.assert_allclose(ours.values[kept], expected - expected.mean(axis=0), atol=1e-8)


@pytest.mark.parametrize("settings", [{}, BAND, BAND | {"detrend": True}])
def test_filter_and_regression_do_not_undo_each_other(settings):
    table = confounds_table(300, spikes=(50, 51, 200))
    clean = denoise(confounds=table, **settings).values
    polluted = denoise(SIGNALS + 30 * table[MOTION].to_numpy(), table, **settings).values
    np.testing.assert_allclose(polluted, clean, atol=1e-9)
    filtered = denoise(table[MOTION], table, "none", **settings).values
    kept = np.isfinite(clean[:, 0])
    np.testing.assert_allclose(filtered[kept].T @ clean[kept], 0, atol=1e-9)


def test_the_filter_sees_the_true_time_axis():
    """With every fifth volume deleted first, the wave would speed up past the cut-off and jump at each cut."""
    wave = np.sin(2 * np.pi * 0.03 * 2 * np.arange(300))
    table = confounds_table(300, spikes=np.arange(4, 296, 5))
    ours = denoise(np.column_stack([wave, -wave]), table, "none", low_pass=0.06, filter_order=6).values[30:-30, 0]
    assert np.nanmax(np.abs(ours - wave[30:-30])) < 0.03


@pytest.mark.parametrize("interpolation", ["linear", "spline"])
def test_censored_ends_are_held_not_extrapolated(interpolation):
    table = confounds_table(300, spikes=np.r_[1:20, 280:300])
    ours = denoise(confounds=table, strategy="none", dummy_scans=1, interpolation=interpolation, **BAND).values
    held = np.pad(SIGNALS[20:280], ((19, 20), (0, 0)), mode="edge")
    expected = signal.butterworth(held, 0.5, order=2, **BAND)[19:-20]
    np.testing.assert_allclose(ours[20:280], expected - expected.mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("settings", [{}, BAND, BAND | {"interpolation": "spline", "detrend": True}])
@pytest.mark.parametrize("junk", [1e9, np.nan])
def test_nothing_in_a_dropped_or_censored_volume_reaches_the_matrix(settings, junk):
    table = confounds_table(300, spikes=(7, 8, 120, 299)).assign(non_steady_state_outlier00=np.arange(300) == 0)
    spoilt = SIGNALS.copy()
    spoilt[[0, 7, 8, 120, 299], :3] = junk
    matrices = [Connectivity().compute(denoise(signals, table, **settings)).values for signals in (SIGNALS, spoilt)]
    assert np.isfinite(matrices[0]).all()
    np.testing.assert_array_equal(*matrices)


def test_degrees_of_freedom_are_counted_and_too_few_exclude_the_run():
    censored = denoise(confounds=confounds_table(300, spikes=(5, 6)), dummy_scans=3)
    assert censored.metadata["DegreesOfFreedom"] == 300 - 3 - 2 - 27 - 1
    assert censored.metadata["CensoredVolumes"] == [5, 6]
    with pytest.raises(Excluded, match=r"6\.0 degrees of freedom are left \(150 of 150 .* 0\.01-0\.08 Hz, less 36"):
        denoise(SIGNALS[:150], strategy="36P", **BAND)
    assert "Fewer than 30" in denoise(SIGNALS[:50]).metadata["Notes"][0]


def test_a_run_with_every_volume_censored_is_excluded():
    with pytest.raises(Excluded, match="1 of 300 volumes"):
        denoise(fd_thresh=0.01, **BAND)
    with pytest.raises(Excluded, match="0 of 300 volumes"):
        denoise(dummy_scans=400, strategy="simple")


def test_supplied_signals_have_degrees_of_freedom_only_if_their_band_is_known():
    method = Denoising(strategy="none")
    plain = method.compute(SIGNALS, repetition_time=2)
    np.testing.assert_allclose(plain.values, SIGNALS - SIGNALS.mean(axis=0), atol=1e-12)
    assert plain.metadata["DegreesOfFreedom"] is None
    assert method.compute(SIGNALS, repetition_time=2, earlier_band=(0.01, 0.1)).metadata["DegreesOfFreedom"] == 108


def test_a_cutoff_at_nyquist_is_refused_not_clipped():
    with pytest.raises(InputError, match="Nyquist"):
        denoise(low_pass=0.25)


def test_scrubbing_censors_dvars_and_short_stretches():
    table = confounds_table(300, spikes=(10, 15, 21)).assign(std_dvars=np.where(np.arange(300) == 100, 2.0, 1.0))
    assert denoise(confounds=table, strategy="scrubbing").metadata["CensoredVolumes"] == [*range(10, 16), 21, 100]
    assert denoise(confounds=table, strategy="scrubbing.5").metadata["CensoredVolumes"] == [*range(10, 16), 21]


def test_displacement_is_worked_out_when_the_table_lacks_it(data):
    table = tsv(next(data.glob("fmriprep_confounds/v23*/*timeseries.tsv")))
    computed = denoise(confounds=table[MOTION], strategy="24P")
    assert computed.metadata["Quality"]["mean_fd"] == pytest.approx(table["framewise_displacement"].mean(), rel=1e-4)
    np.testing.assert_allclose(computed.values, denoise(confounds=table, strategy="24P").values, atol=1e-3)


def test_constant_and_incomplete_regions_are_missing_not_zero():
    signals = SIGNALS.copy()
    signals[:, 0], signals[:, 1], signals[9, 2] = 0, 123.456, np.nan
    denoised = denoise(signals, **BAND)
    assert denoised.metadata["MissingRegions"] == ["1", "2", "3"]
    assert np.isnan(denoised.values[:, :3]).all() and np.isfinite(denoised.values[:, 3:]).all()


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda table: table[:-1], {}, "299 rows but the series has 300"),
        (lambda table: table.drop(columns="csf"), {}, "has no column csf"),
        (lambda table: table.assign(csf=table["csf"].where(table.index != 9)), {}, "'csf' has no value for volume 10"),
        (lambda table: table, {"columns": ["white_mater"]}, "Did you mean 'white_matter'"),
        (lambda table: table, {"strategy": "acompcor"}, "no CompCor components of the WM mask"),
        (lambda table: table, {"strategy": "aroma"}, "ICA-AROMA"),
        (lambda table: table[["csf"]], {"strategy": "none", "fd_thresh": 0.3}, "needs framewise_displacement"),
    ],
)
def test_unfit_confounds_are_refused(change, settings, message):
    with pytest.raises(InputError, match=message):
        denoise(confounds=as_labeled(change(confounds_table(300)), ("volume", "confound")), **settings)


def test_a_volume_of_zeros_is_censored():
    signals = SIGNALS.copy()
    signals[40] = 0
    np.testing.assert_allclose(denoise(signals).values, denoise(confounds=confounds_table(300, spikes=[40])).values)


def test_a_plain_data_frame_gives_components_and_an_empty_displacement_column_is_ignored():
    table = confounds_table(300).assign(w_comp_cor_00=SIGNALS[:, 0], c_comp_cor_00=SIGNALS[:, 1])
    table[MOTION] *= 1e-4
    metadata = denoise(confounds=table.assign(framewise_displacement=np.nan), strategy="acompcor").metadata
    assert metadata["ConfoundRegressors"][-2:] == ["w_comp_cor_00", "c_comp_cor_00"] and not metadata["CensoredVolumes"]
