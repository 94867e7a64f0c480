import hashlib
import json
import shutil
import tomllib
import zipfile
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from prov.model import ProvActivity, ProvDocument, ProvEntity, ProvGeneration, ProvUsage

from connflow.io import load_array
from connflow.io.checksums import HashedFile
from connflow.io.provenance import software_versions
from tests.helpers import glm_options, one, results_of, save_table, signal_study, tsv, write
from tests.processes import finished, started

ROOT = Path(__file__).parents[2]
EVERYTHING = """
[analysis.lasso]
method = "connectivity"
estimator = "graphical_lasso"
[analysis.joint]
method = "group_sparse"
[analysis.tangent]
method = "tangent"
[analysis.pearson]
method = "connectivity"
[analysis.flow]
method = "integration"
input = "pearson"
[analysis.cases]
method = "single_case"
controls = {group = "control"}
[analysis.best]
method = "compare_estimators"
estimators = ["oas", "graphical_lasso"]
[analysis.test]
method = "group_glm"
input = "tangent"
formula = "group + age"
contrast = "group"
blocks = "site"
n_permutations = 299
"""


def sha256(path):
    return "sha256:" + hashlib.sha256(Path(path).read_bytes()).hexdigest()


def about(folder, pattern):
    return json.loads(one(folder, pattern).read_text())


def faults(done):
    return dict(line.split(": ", 1) for line in done.text.splitlines() if line.startswith(("sub-", "group/", "log/")))


@pytest.fixture
def study(connflow, fmriprep):
    command = (fmriprep, "out", "all", "--config-file", fmriprep / "study.toml", "--random-seed", 7)
    connflow(*command)
    return command


@pytest.mark.parametrize("size", [0, 5, 2**20, 2**21 + 3])
def test_a_file_is_hashed_whole_however_much_of_it_is_read(size):
    Path("file").write_bytes(content := np.random.default_rng(0).bytes(size))
    for wanted in (3, size // 2, size + 1):
        with HashedFile(Path("file")) as file:
            assert file.read(1) + file.read(wanted) == content[: wanted + 1]
            assert file.checksum() == sha256("file")


def test_every_sidecar_names_its_sources_with_their_true_checksums(study, fmriprep):
    results = [path for path in Path("out").glob("*/**/*") if path.suffix in (".tsv", ".npz")]
    for path in results:
        sidecar = json.loads(path.with_suffix(".json").read_text())
        assert sidecar["SourceChecksums"].keys() >= set(sidecar["Sources"]) != set() and sidecar["FormatVersion"] == 1
        assert sidecar["SoftwareVersions"]["numpy"] == np.__version__ and "Parameters" in sidecar
        assert sidecar["RandomSeed"] == (7 if "patients" in str(path) else None)
        for uri, checksum in sidecar["SourceChecksums"].items():
            assert sha256(uri.replace("bids:input:", f"{fmriprep}/").replace("bids::", "out/")) == checksum
    assert len(results) > 50
    endings = {uri.rpartition("_")[2] for uri in about("out/sub-01/func", "*timeseries.json")["Sources"]}
    assert endings >= {
        "bold.nii.gz",
        "bold.json",
        "mask.nii.gz",
        "timeseries.tsv",
        "timeseries.json",
        "dseg.nii.gz",
        "dseg.tsv",
    }
    assert "bids:input:participants.tsv" in about("out/group/patients", "*.json")["Sources"]


def test_the_series_is_not_read_again_for_its_checksum(connflow, simulated, monkeypatch):
    hashed = []
    monkeypatch.setattr("hashlib.file_digest", lambda file, name: hashed.append(file.name) or hashlib.sha256())
    connflow(simulated, "out", "participant", "--config-file", simulated / "study.toml", "--participant-label", "01")
    assert any("mask" in name for name in hashed) and not any("bold.nii" in name for name in hashed)


def test_other_versions_of_the_libraries_compute_again(connflow, monkeypatch):
    from connflow.interfaces.hashing import code_digest

    command = (signal_study("data"), "out", "participant")
    first = connflow(*command).computed
    with monkeypatch.context() as patch:
        patch.setitem(software_versions(), "scipy", "99")
        code_digest.cache_clear()
        again = connflow(*command).computed
    code_digest.cache_clear()
    assert again == first and about("out/sub-01/func", "*relmat.json")["SoftwareVersions"]["scipy"] == "99"


def test_the_prov_record_leads_from_a_group_result_to_every_series(study, fmriprep):
    document = ProvDocument.deserialize(one("out/log", "*/prov.json"))
    made_by = {entity.uri: step for entity, step, _ in (each.args for each in document.get_records(ProvGeneration))}
    used = [(step, entity.uri) for step, entity, _ in (each.args for each in document.get_records(ProvUsage))]

    def origins(uri):
        return {uri} if uri not in made_by else set().union(*(origins(e) for step, e in used if step == made_by[uri]))

    roots = origins("bids::group/patients/atlas-Demo_desc-acompcor_results.tsv")
    assert sum(uri.endswith("bold.nii.gz") for uri in roots) == 8 and all(u.startswith("bids:input:") for u in roots)
    for entity in document.get_records(ProvEntity):
        path = entity.identifier.uri.replace("bids:input:", f"{fmriprep}/").replace("bids::", "out/")
        assert set(entity.get_attribute("connflow:checksum")) == {sha256(path)}
    assert len(list(document.get_records(ProvActivity))) == len(list(Path("out").glob("*/log/*_status.json")))
    assert "wasAssociatedWith" in document.get_provn()


def test_the_picture_shows_each_step(connflow):
    connflow(signal_study("data"), "out", "participant", *glm_options(formula="group"))
    texts = [text.text for text in ElementTree.parse(one("out/log", "*/graph.svg")).iterfind(".//{*}text")]
    assert texts[:6] == [
        "timeseries",
        "denoising: none",
        "run level, x 12",
        "pearsoncorrelation",
        "Connectivity",
        "run level, x 12",
    ]
    assert texts[6:9] == ["test", "GroupGLM", "group level, not run here"]


def test_nothing_from_the_environment_is_published(connflow, simulated, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "hunter2hunter2")
    setup = ["--set", "cluster.setup=export KEY=hunter2hunter2"]
    connflow(simulated, "out", "all", "--config-file", simulated / "study.toml", *setup, report=True)
    assert not [path for path in Path("out").rglob("*.*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_the_resolved_study_file_alone_reproduces_a_run_on_images(connflow, simulated, monkeypatch):
    own = '[strategy.mine]\ncolumns = ["csf", "trans_?"]\nlow_pass = 0.1\nfilter_order = 4\n'
    study = write(
        "my/study.toml", own + (simulated / "study.toml").read_text().replace('"atlas/', f'"{simulated}/atlas/')
    )
    options = ["--denoise-strategy", "mine", "simple", "--dummy-scans", 2, "--random-seed", 3, "--min-coverage", 0.4]
    connflow(simulated, "out", "all", "--config-file", study, *options, "--set", "analysis.patients.n_permutations=99")
    resolved = one("out/log", "*/study.toml").absolute()
    content = tomllib.loads(resolved.read_text())
    assert content["analysis"]["patients"]["random_state"] == 3 and content["compcor"]["n_components"] == 5
    assert content["input"]["space"] == "MNI152NLin2009cAsym"
    monkeypatch.chdir("my")
    connflow(simulated, "again", "all", "--config-file", resolved)
    assert results_of("again") == results_of("../out")
    assert one("again/log", "*/study.toml").read_text() == resolved.read_text()


def test_numbers_depend_on_no_plugin_worker_count_or_order_and_the_resolved_file_gives_them_too(connflow):
    manifest = signal_study("data", n_people=16)
    regions = save_table("regions.tsv", {"name": list("abcde"), "network": list("XXYYY")})
    options = ["--config-file", write("study.toml", EVERYTHING), "--regions", regions]
    connflow(manifest, "linear", "all", *options, "--nprocs", 1)
    expected = results_of("linear", sidecars=False)
    connflow(
        manifest,
        "resolved",
        "all",
        "--config-file",
        one("linear/log", "*/study.toml"),
        "--nprocs",
        3,
        plugin="MultiProc",
    )
    assert results_of("resolved") == results_of("linear")
    shuffled = save_table("data/shuffled.tsv", tsv(manifest).sample(frac=1, random_state=0))
    for labels in np.array_split(tsv(shuffled)["participant_id"].to_numpy(), 3):
        connflow(shuffled, "shuffled", "participant", *options, "--participant-label", *labels)
    connflow(shuffled, "shuffled", "group", *options, "--nprocs", 2)
    assert results_of("shuffled", sidecars=False) == expected
    connflow(manifest, "linear", "all", *options, "--random-seed", 1)
    assert results_of("linear", sidecars=False) != expected


def test_many_jobs_write_to_one_output_folder_at_once(connflow):
    manifest, strategies = signal_study("data", n_people=6), ["none", "a", "b"]
    rows = tsv(manifest).assign(confounds=str(save_table("confounds.tsv", {"csf": np.sin(np.arange(60))})))
    save_table(manifest, rows)
    study = write("study.toml", '[strategy.a]\ncolumns = ["csf"]\n[strategy.b]\ncolumns = ["c*"]\n')
    options = ["--config-file", study, "--plugin", "Linear", "--no-report", "--denoise-strategy"]
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(
                started(
                    manifest,
                    "out",
                    "participant",
                    "--participant-label",
                    label,
                    *options,
                    strategies[at % 3],
                    log=label,
                )
            )
            for at, label in enumerate(rows["participant_id"])
        ]
        for job, label in zip(jobs, rows["participant_id"], strict=True):
            finished(job, 0, label)
    assert list(tsv("out/descriptions.tsv")["desc_id"]) == ["desc-a", "desc-b", "desc-none"]
    assert (
        "all are as recorded" in connflow("verify", "out").text and len(list(Path("out/log").glob("*/prov.json"))) == 6
    )


def test_verify_names_what_was_altered_or_is_missing_and_what_rests_on_it(connflow, study):
    assert "all are as recorded" in connflow("verify", "out").text
    matrix, design, table = (
        one("out", pattern) for pattern in ("sub-02/func/*relmat.tsv", "sub-03/func/*design.json", "group/qc/*runs.tsv")
    )
    matrix.write_text(matrix.read_text().replace("0.1", "0.2", 1))
    table.write_text(table.read_text() + "\n")
    design.unlink()
    found = faults(connflow("verify", "out", status=1))
    for path, fault in ((matrix, "was altered"), (table, "was altered"), (design, "is missing")):
        assert found.pop(str(path.relative_to("out"))) == fault
    assert all(name.startswith("group/") and f"{matrix.name} has changed" in fault for name, fault in found.items())
    assert "group/patients/atlas-Demo_desc-acompcor_results.tsv" in found
    connflow(*study)
    connflow("verify", "out")


@pytest.mark.parametrize(
    ("pattern", "owners"),
    [
        ("sub-05/func/*bold.nii.gz", {"sub-05", "group"}),
        ("sub-05/func/*bold.json", {"sub-05", "group"}),
        ("sub-06/func/*confounds_timeseries.tsv", {"sub-06", "group"}),
        ("participants.tsv", {"group"}),
        ("atlas/*.tsv", {"group", *(f"sub-0{number}" for number in range(1, 9))}),
    ],
)
def test_verify_names_the_results_whose_source_has_changed(connflow, study, fmriprep, pattern, owners):
    source = one(fmriprep, pattern)
    source.write_bytes(source.read_bytes() + (b"\0" if source.suffix == ".gz" else b"\n"))
    found = faults(connflow("verify", "out", status=1))
    assert {name.partition("/")[0] for name in found} == owners and f"its source {source} has changed" in found.values()
    assert any(name.endswith("results.tsv") for name in found)
    connflow("verify", "out", "--results-only")
    connflow(*study)
    connflow("verify", "out")


def test_verify_misses_no_result_that_went_with_its_record(connflow):
    connflow(signal_study("data"), "out", "participant")
    shutil.rmtree("out/sub-04")
    one("out/sub-05/log", "*pearson*").write_text("{")
    found = faults(connflow("verify", "out", status=1))
    assert [fault[:12] for fault in found.values()] == ["is missing, "] * 2 + ["has no recor", "is a record "]
    assert "holds no results of connflow" in connflow("verify", "data", status=2).text


def test_verify_follows_a_moved_input_and_several_inputs(connflow):
    connflow(signal_study("first", n_people=2), "out", "participant")
    rows = tsv(signal_study("second", n_people=2, seed=1)).assign(participant_id=["a", "b"])
    connflow(save_table("second/manifest.tsv", rows), "out", "participant")
    assert "4 input files checked: all are" in connflow("verify", "out").text
    connflow("first/manifest.tsv", "other", "all")
    Path("first").rename("moved")
    Path("other").rename("copy")
    assert "give its place with --input" in connflow("verify", "copy", status=1).text
    connflow("verify", "copy", "--input", "moved/manifest.tsv")


@pytest.mark.parametrize(
    "kept", ["nothing", "participants.tsv", "all but the series", "all but one series", "the output"]
)
def test_the_group_level_needs_only_the_published_results(connflow, study, fmriprep, kept):
    expected = results_of("out", sidecars=False)
    shutil.copytree("out", "elsewhere/out", ignore=shutil.ignore_patterns("group"))
    shutil.rmtree("out")
    shutil.rmtree("out_work")
    options = ["--config-file", shutil.copy(fmriprep / "study.toml", "elsewhere"), "--random-seed", 7]
    if kept in ("nothing", "the output"):
        options += ["--participants", shutil.move(fmriprep / "participants.tsv", "elsewhere")]
    patterns = {"all but the series": "sub-*/func/*.nii.gz", "all but one series": "sub-02/*/*.nii.gz"}
    for path in list(fmriprep.glob(patterns.get(kept, "sub-*"))) + [fmriprep] * (kept == "nothing"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    done = connflow(
        "elsewhere/out" if kept == "the output" else fmriprep, "elsewhere/out", "group", *options, report=True
    )
    assert results_of("elsewhere/out", sidecars=False) == expected
    assert ("unchecked against it" in done.text) == (kept != "all but one series")
    connflow("verify", "elsewhere/out", "--results-only")
    assert (
        "with denoising.high_pass"
        in connflow(fmriprep, "elsewhere/out", "group", *options, "--high-pass", 0.01, status=2).text
    )


def test_a_participant_with_other_regions_is_found_even_if_each_had_a_job_of_their_own(connflow):
    manifest = signal_study("data")
    np.save("data/2.npy", np.load("data/2.npy")[:, 1:])
    for label in tsv(manifest)["participant_id"]:
        connflow(manifest, "out", "participant", "--participant-label", label)
    text = connflow(manifest, "out", "group", *glm_options(formula="group"), status=1).text
    assert "failed sub-03: Its table of signals has 4 regions" in text
    assert set(tsv(one("out/group/test", "*results.tsv"))["n"]) == {11}


def test_results_of_version_0_2_open_verify_and_feed_the_group_level(connflow):
    zipfile.ZipFile(ROOT / "tests" / "saved" / "0.2.0.zip").extractall()
    old = {path: load_array(path).values for path in Path("out").glob("*/*/*.tsv") if path.parent.name != "qc"}
    assert "of an older connflow name no source checksums" in connflow("verify", "out").text
    connflow("data/manifest.tsv", "out", "group", "--config-file", "study.toml", report=True)
    for path, values in old.items():
        np.testing.assert_allclose(load_array(path).values, values, rtol=1e-9, atol=1e-12)
    connflow("verify", "out")
    one("out/sub-01/func", "*pearson*.tsv").write_text("")
    assert "was altered" in connflow("verify", "out", status=1).text


def test_results_of_a_later_format_are_refused_not_overwritten(connflow):
    command = (signal_study("data"), "out", "all")
    connflow(*command)
    record = one("out/sub-01/log", "*timeseries*")
    record.write_text(newer := record.read_text().replace('"FormatVersion": 1', '"FormatVersion": 2'))
    for arguments in (command, ("verify", "out")):
        assert "saved by a newer connflow" in connflow(*arguments, status=2).text
    assert record.read_text() == newer


def test_verify_sees_what_reaches_the_group_through_sidecars_alone(connflow, study, fmriprep):
    path = one(fmriprep, "sub-01/func/*confounds_timeseries.tsv")
    table, matrix = pd.read_csv(path, sep="\t", dtype=str), one("out/sub-01/func", "*relmat.tsv").read_bytes()
    table.loc[table["framewise_displacement"].astype(float) < 0.5, "framewise_displacement"] = "0.45"
    save_table(path, table)
    connflow(*study[:2], "participant", *study[3:])
    assert one("out/sub-01/func", "*relmat.tsv").read_bytes() == matrix  # but mean_fd is a covariate
    assert "group/patients/atlas-Demo_desc-acompcor_results.tsv" in faults(connflow("verify", "out", status=1))


@pytest.mark.parametrize("change", [{"repetition_time": 1.0}, {"low_pass": 0.1}, {"timeseries": "0.npy"}])
def test_verify_sees_a_change_in_a_runs_own_row_of_the_manifest(connflow, change):
    manifest = signal_study("data", n_people=3)
    connflow(manifest, "out", "participant")
    rows = tsv(manifest).assign(age=1)
    rows.loc[1, list(change)] = list(change.values())
    save_table(manifest, rows)
    found = faults(connflow("verify", "out", status=1))
    assert {name[:6] for name in found} == {"sub-02"} and f"its row of {manifest} has changed" in found.values()


def test_the_log_keeps_a_copy_of_the_filter_file_and_is_verified_too(connflow):
    manifest = signal_study("data", n_people=4)
    connflow(manifest, "out", "all", "--bids-filter-file", write("mine.json", '{"subject": ["01", "02"]}'))
    write("mine.json", '{"subject": "03"}')
    connflow(manifest, "again", "all", "--config-file", resolved := one("out/log", "*/study.toml"))
    assert results_of("again") == results_of("out")
    resolved.write_text("")
    assert list(faults(connflow("verify", "out", status=1)).values()) == ["was altered"]


def test_a_series_in_another_space_is_found_even_if_each_had_a_job_of_their_own(connflow, simulated):
    series = [one(simulated, f"sub-0{number}/func/*bold.nii.gz") for number in (1, 2, 3)]
    spaces = ["MNI152NLin2009cAsym", "MNI152NLin6Asym", "MNI152NLin2009cAsym"]
    manifest = save_table(
        "manifest.tsv", {"participant_id": [*"abc"], "bold": series, "repetition_time": 2, "space": spaces}
    )
    options = ["--atlases", "Dosenbach160", "--denoise-strategy", "none"]
    for label in "abc":
        connflow(manifest, "out", "participant", *options, "--participant-label", label)
    assert (
        "failed sub-b: The series is in the space MNI152NLin6Asym" in connflow(manifest, "out", "group", status=1).text
    )
