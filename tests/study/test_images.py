"""Studies that start from images."""

import json
import shutil
from pathlib import Path

import nibabel as nb
import numpy as np
import pytest

from connflow.io.images import Image
from connflow.methods import Simulation
from tests.helpers import MOTION, one, save_image, save_table, stamps, tsv, write

RUN = "out/sub-01/func/sub-01_task-rest_atlas-Demo"


@pytest.fixture
def study(connflow, fmriprep):
    def run(*options, level="participant", people=("01",), output="out", **keywords):
        chosen = ("--participant-label", *people) if people else ()
        return connflow(
            fmriprep, output, level, "--config-file", fmriprep / "study.toml", *chosen, *options, **keywords
        )

    return run


@pytest.fixture
def passes(monkeypatch):
    """The name of a series each time it is read through."""
    names, blocks = [], Image.blocks
    monkeypatch.setattr(
        Image, "blocks", lambda image, *rest, **more: names.append(image.path.name) or blocks(image, *rest, **more)
    )
    return names


def sidecar(path):
    return json.loads(Path(path).read_text())


def test_outputs_have_their_public_names_and_layouts(study, fmriprep):
    study(level="all", people=None)
    signals = tsv(f"{RUN}_stat-mean_desc-acompcor_timeseries.tsv")
    matrix = tsv(f"{RUN}_stat-pearsoncorrelation_desc-acompcor_relmat.tsv", index_col="Node")
    motion = tsv(one(fmriprep, "sub-01/func/*confounds*.tsv"))["framewise_displacement"]
    assert list(signals.columns) == list(matrix.index) == list(tsv(one(fmriprep, "atlas/*.tsv"))["name"])
    assert list(signals.isna().all(axis=1)) == list((motion > 0.5) | (motion.index < 2))
    np.testing.assert_allclose(matrix, signals.corr(), atol=1e-12)
    assert list(tsv(f"{RUN}_stat-coverage_bold.tsv")) == ["Node", "coverage"]
    results = tsv("out/group/patients/atlas-Demo_desc-acompcor_results.tsv")
    assert (
        list(results) == ["source", "target", "n", "effect", "t", "p", "p_fdr", "p_fwe"] and results["n"].dtype == int
    )
    runs = tsv("out/group/qc/atlas-Demo_desc-acompcor_runs.tsv")
    assert list(runs)[:4] == ["participant_id", "task", "status", "reason"]
    assert runs["mean_fd"][0] == pytest.approx(motion[2:].mean())
    for path in [*Path("out").glob("*/**/*.tsv"), *Path("out").rglob("*.npz")]:
        assert sidecar(path.with_suffix(".json"))
    about = sidecar(f"{RUN}_stat-mean_desc-acompcor_timeseries.json")
    assert about["ConfoundRegressors"] == list(tsv(f"{RUN}_desc-acompcor_design.tsv"))
    assert all((fmriprep / source.removeprefix("bids:input:")).is_file() for source in about["Sources"])
    assert sidecar("out/dataset_description.json")["DatasetType"] == "derivative"


def test_denoising_recovers_the_simulated_neural_signals(study):
    study("--denoise-strategy", "acompcor", "tcompcor", "none")
    simulation = Simulation(n_participants=8, n_volumes=90, voxel_size=10)
    truth = simulation.run(simulation.head(), 0).signals
    errors = {}
    for strategy in ("acompcor", "none"):
        signals = tsv(f"{RUN}_stat-mean_desc-{strategy}_timeseries.tsv").dropna()
        errors[strategy] = np.abs(signals.corr().to_numpy() - np.corrcoef(truth[signals.index].T)).mean()
    assert errors["acompcor"] < 0.1 < 0.3 < errors["none"]


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ("", "--dummy-scans 6"),
        ("", "--fd-thresh 0.15"),
        ("--fd-thresh 0.15", "--fd-thresh 0"),
        ("", "--high-pass 0.02"),
        ("", "--low-pass 0.2"),
        ("", "--set denoising.detrend=true"),
        ("", "--set denoising.compcor_source=image --set compcor.n_components=2"),
        ("--low-pass 0.2", "--set denoising.filter_order=5"),
        ("--low-pass 0.2 --fd-thresh 0.15", "--set denoising.interpolation=spline"),
        ("", "--set analysis.pearsoncorrelation.kind=covariance"),
        ("", "--set analysis.pearsoncorrelation.estimator=oas"),
    ],
)
def test_each_option_changes_the_matrix_and_the_methods_text(study, base, change):
    found = []
    for options in (base, f"{base} {change}"):
        study(*options.split())
        prose = [sidecar(path)["Methods"] for path in sorted(Path("out/sub-01/log").iterdir())]
        found.append((tsv(one("out/sub-01/func", "*relmat.tsv"), index_col=0).to_numpy(), prose))
    assert np.abs(found[0][0] - found[1][0]).max() > 1e-4 and found[0][1] != found[1][1]


def test_min_coverage_and_min_time_take_effect(study, fmriprep):
    path = one(fmriprep, "sub-01/func/*mask.nii.gz")
    image = nb.load(path)
    save_image(path, (image.get_fdata() * (np.arange(image.shape[2]) < 10)).astype(np.uint8), image.affine)
    for limit in (0.1, 0.9):
        study("--min-coverage", limit)
        missing = tsv(one("out/sub-01/func", "*timeseries.tsv")).isna().all()
        coverage = tsv(f"{RUN}_stat-coverage_bold.tsv")["coverage"]
        assert list(missing) == list(coverage < limit) and coverage.between(0.1, 0.9).any()
    assert "min_time is 500 s" in study("--min-time", 500).text
    assert not list(Path("out").rglob("*relmat.tsv")) and list(Path("out").rglob("*relmat.tsv.outdated"))
    assert study("--min-time", 500).computed == 0
    study()
    assert not list(Path("out").rglob("*.outdated"))


def test_one_pass_serves_all_atlases_and_strategies_and_a_further_strategy_needs_none(study, fmriprep, passes):
    options = ("--atlases", one(fmriprep, "atlas/*.nii.gz"), "Power264", "--set", "denoising.compcor_source=image")
    study(*options, "--denoise-strategy", "24P", "simple+gsr")
    study(*options, "--denoise-strategy", "tcompcor", "acompcor_gsr")
    assert len(passes) == 1 and len(list(Path("out/sub-01/func").glob("*relmat.tsv"))) == 2 * 4
    assert sidecar(f"{RUN}_stat-mean_desc-acompcorgsr_timeseries.json")["CompCorSource"] == "image"
    assert len(tsv("out/descriptions.tsv")) == 4


def test_components_come_from_the_table_if_it_has_them_and_else_from_the_image(study, fmriprep):
    options = ("--denoise-strategy", "acompcor", "tcompcor", "compcor", "--fd-thresh", 0)
    study(*options, output="table")
    path = one(fmriprep, "sub-01/func/*confounds*.tsv")
    save_table(path, tsv(path)[[*MOTION, "non_steady_state_outlier00", "non_steady_state_outlier01"]])
    study(*options, output="image")
    for strategy in options[1:4]:
        paths = [one(source, f"sub-01/func/*{strategy.join('-_')}timeseries.tsv") for source in ("table", "image")]
        assert [sidecar(path.with_suffix(".json"))["CompCorSource"] for path in paths] == ["table", "image"]
        np.testing.assert_allclose(tsv(paths[0]), tsv(paths[1]), atol=0.01)
    assert "no CompCor components" in study("--set", "denoising.compcor_source=table", status=2).text


def test_a_users_own_strategy_takes_its_columns_and_threshold(study, fmriprep):
    with (fmriprep / "study.toml").open("a") as file:
        file.write('[strategy.mine]\ncolumns = ["rot_?", "csf", "cosine*"]\nfd_thresh = 0.2\n')
    for options, limit in (((), 0.2), (("--fd-thresh", 0.3), 0.3)):
        study(*options)
        about = sidecar(f"{RUN}_stat-mean_desc-mine_timeseries.json")
        assert about["ConfoundRegressors"] == ["rot_x", "rot_y", "rot_z", "csf", "cosine00"]
        assert about["FramewiseDisplacementThreshold"] == limit


def test_a_repeat_touches_nothing_and_a_change_recomputes_only_what_depends_on_it(study, fmriprep, passes):
    everything = {"level": "all", "people": None}
    study(**everything)
    before = stamps("out")
    assert study(**everything).computed == 0 and stamps("out") == before
    path = one(fmriprep, "sub-02/func/*confounds*.tsv")
    save_table(path, tsv(path).assign(trans_x=np.arange(90) % 7))
    study(**everything)
    changed = {path.parts[1] for path, stamp in stamps("out").items() if stamp != before[path]}
    assert changed == {"sub-02", "group", "log"} and len(passes) == 8
    one("out/sub-03/func", "*relmat.tsv").unlink()
    assert study(**everything).computed == 1 and one("out/sub-03/func", "*relmat.tsv")


def test_bad_runs_fail_by_name_and_the_others_finish(study, fmriprep):
    study(level="all", people=None, output="whole")
    cut = one(fmriprep, "sub-01/func/*bold.nii.gz")
    cut.write_bytes(cut.read_bytes()[:-5000])
    one(fmriprep, "sub-02/func/*confounds*.tsv").unlink()
    done = study(
        "--set", "analysis.patients.formula=group", level="all", people=None, status=1, plugin="MultiProc", report=True
    )
    runs = tsv(one("out/group/qc", "*runs.tsv"))
    assert list(runs["status"]) == ["failed"] * 2 + ["ok"] * 6
    assert cut.name in runs["reason"][0] and "confounds_timeseries.tsv is missing" in runs["reason"][1]
    assert "failed sub-01_task-rest: " in done.text and cut.name in Path("out/report.html").read_text()
    assert set(tsv(one("out/group/patients", "*results.tsv"))["n"]) == {6}
    assert one("out/sub-05/func", "*relmat.tsv").read_bytes() == one("whole/sub-05/func", "*relmat.tsv").read_bytes()


def test_the_sidecars_repetition_time_beats_the_headers(study, fmriprep):
    write(one(fmriprep, "sub-01/func/*bold.json"), '{"RepetitionTime": 0.8}')
    assert "repetition time of 2 s where the sidecar or manifest gives 0.8 s" in study().text
    assert sidecar(one("out/sub-01/func", "*timeseries.json"))["RepetitionTime"] == 0.8
    assert nb.load(one(fmriprep, "sub-03/func/*bold.nii.gz")).header.get_zooms()[3] == 1.5


def test_a_cutoff_above_nyquist_at_one_site_is_found_before_starting(connflow, fmriprep, passes):
    done = connflow("check", fmriprep, "--atlases", "Power264", "--low-pass", 0.3, status=1)
    assert [line.split()[2][:6] for line in done.text.splitlines() if "Nyquist" in line] == [
        "sub-01",
        "sub-02",
        "sub-05",
        "sub-06",
    ]
    assert not passes


def test_runs_on_different_grids_give_the_same_signals(study, fmriprep):
    study()
    before = tsv(one("out/sub-01/func", "*timeseries.tsv"))
    for path in (fmriprep / "sub-01" / "func").glob("*.nii.gz"):
        nb.load(path).slicer[::-1, 1:].to_filename(path)
    study(people=("01", "02"))
    np.testing.assert_allclose(tsv(one("out/sub-01/func", "*timeseries.tsv")), before, atol=1e-8)


def test_two_editions_of_an_atlas_are_never_mixed(connflow, study, fmriprep):
    study(people=("01", "02", "03", "04"))
    path = one(fmriprep, "atlas/*.nii.gz")
    image = nb.load(path)
    save_image(path, np.roll(np.asarray(image.dataobj), 1, axis=1), image.affine)
    study(people=("05", "06", "07", "08"))
    assert "different editions of the atlas" in connflow(fmriprep, "out", "group", status=1).text
    study("--set", "analysis.patients.formula=group", level="group", people=None, status=1)
    assert list(tsv(one("out/group/qc", "*runs.tsv"))["status"]) == ["failed"] * 4 + ["ok"] * 4


def test_images_without_confounds_need_an_explicit_strategy(connflow, fmriprep):
    bold = shutil.copy(one(fmriprep, "sub-01/func/*bold.nii.gz"), "series.nii.gz")
    manifest = write("manifest.csv", f"participant_id,bold,repetition_time\n1,{bold},2\n")
    command = (manifest, "out", "all", "--atlases", one(fmriprep, "atlas/*.nii.gz"))
    assert "choose a strategy" in connflow(*command, status=2).text
    assert "by affine alone" in connflow(*command, "--denoise-strategy", "none", report=True).text
    assert tsv(one("out/group/qc", "*runs.tsv"))["degrees_of_freedom"][0] == 89


def test_too_little_memory_is_refused_early(study):
    assert "--mem-mb is 100" in study("--mem-mb", 100, status=2).text and not Path("out").exists()


def test_runs_are_selected_by_option_and_filter_file(study, fmriprep):
    for source in list((fmriprep / "sub-01" / "func").iterdir()):
        for session, rest in (("a", "task-rest_run-1"), ("b", "task-rest_run-2"), ("b", "task-nback")):
            folder = fmriprep / "sub-01" / f"ses-{session}" / "func"
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / source.name.replace("task-rest", f"ses-{session}_{rest}"))
    filters = write("filter.json", '{"t1w": {"acquisition": "x"}, "bold": {"suffix": "bold", "run": "01"}}')
    study("--session-label", "b", "--task-id", "rest")
    study("--bids-filter-file", filters)
    names = sorted(str(path).split("_atlas")[0] for path in Path("out").rglob("*relmat.tsv"))
    assert names == [f"out/sub-01/ses-{ses}/func/sub-01_ses-{ses}_task-rest_run-{run}" for ses, run in ("a1", "b2")]


def test_files_that_are_links_into_a_store_keep_their_sidecars(study, fmriprep):
    """As in a DataLad data set."""
    Path("store").mkdir()
    for number, path in enumerate([*fmriprep.glob("sub-01/func/*"), *fmriprep.glob("atlas/*")]):
        path.symlink_to(path.rename(Path("store", f"object{number}").absolute()))
    study("--denoise-strategy", "compcor")
    assert "a_comp_cor_00" in tsv(f"{RUN}_desc-compcor_design.tsv")


def test_check_foresees_exclusions(connflow, fmriprep):
    done = connflow("check", fmriprep, "--atlases", "Power264", "--denoise-strategy", "36P", "--low-pass", 0.1)
    assert done.text.count("will be excluded under 36P") == 8


def test_a_users_own_mean_fd_stays_the_covariate(study, fmriprep):
    people = tsv(fmriprep / "participants.tsv")
    save_table(fmriprep / "participants.tsv", people.assign(mean_fd=people["age"]))
    for column in ("age", "mean_fd"):
        options = ("--set", f"analysis.patients.formula={column}", "--set", f"analysis.patients.contrast={column}")
        assert "Your own mean_fd" in study(*options, level="all", people=None, output=column).text
    assert tsv(one("age/group", "*/*results.tsv")).equals(tsv(one("mean_fd/group", "*/*results.tsv")))
    assert tsv(one("age/group/qc", "*runs.tsv"))["mean_fd"].max() < 1


def test_a_trial_of_another_strategy_and_a_changed_sidecar_do_not_reach_the_group(study, fmriprep):
    study(people=None)
    study("--denoise-strategy", "24P")
    study("--denoise-strategy", "gsr_only", "--fd-thresh", 0.3, people=None)
    assert "desc-24P, atlas-Demo_desc-gsronly are incomplete or have other" in study(level="group", people=None).text
    assert one("out/group/patients", "*results.tsv").name == "atlas-Demo_desc-acompcor_results.tsv"
    path = one(fmriprep, "sub-01/func/*confounds*.json")
    write(path, path.read_text().replace('"WM"', '"CSF"', 1))
    assert "confounds JSON file has changed" in study(level="group", people=None, status=1).text


def test_compcor_sees_the_volumes_that_its_strategy_keeps(study, fmriprep):
    with (fmriprep / "study.toml").open("a") as file:
        file.write('[strategy.strict]\ncolumns = ["w_comp_cor_*", "cosine*"]\nfd_thresh = 0.15\n')
    image = ("--set", "denoising.compcor_source=image")
    study(*image)
    kept = tsv(f"{RUN}_stat-mean_desc-strict_timeseries.tsv").notna().all(axis=1)
    assert list(tsv(f"{RUN}_desc-strict_design.tsv")["w_comp_cor_00"] != 0) == list(kept) and kept.sum() < 85
    assert "run them one at a time" in study(*image, "--denoise-strategy", "strict", "acompcor", status=2).text


def test_censored_volumes_do_not_come_back_through_signals_computed_from_the_image(study, fmriprep):
    path = one(fmriprep, "sub-01/func/*confounds*.tsv")
    save_table(path, tsv(path)[MOTION].assign(framewise_displacement=(np.arange(90) == 30) * 1.0))
    study("--denoise-strategy", "36P", "acompcor", output="before")
    image = nb.load(one(fmriprep, "sub-01/func/*bold.nii.gz"))
    save_image(image.get_filename(), image.get_fdata() * np.where(np.arange(90) == 30, 3, 1), image.affine)
    study("--denoise-strategy", "36P", "acompcor")
    for strategy in ("36P", "acompcor"):
        matrices = (
            tsv(one(output, f"sub-01/func/*{strategy}_relmat.tsv"), index_col=0) for output in ("before", "out")
        )
        np.testing.assert_allclose(*matrices, atol=1e-8)
