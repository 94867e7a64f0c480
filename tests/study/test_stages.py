from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from connflow.workflows.catalog import CATALOG
from tests.helpers import one, save_table, signal_study, tsv, write
from tests.study.extra_analyses import ANALYSES

STUDY = """
[analysis.odd]
method = "group_glm"
input = "far"
formula = "group"
n_permutations = 99

[analysis.far]
method = "deviation"
input = "pearson"
reference = "typical"

[analysis.typical]
method = "group_mean"

[analysis.pearson]
method = "connectivity"
"""


@pytest.fixture(autouse=True)
def extended_catalog(monkeypatch):
    for name, analysis in ANALYSES.items():
        monkeypatch.setitem(CATALOG, name, analysis)


def test_a_group_result_feeds_a_run_level_step_and_then_another_group_step(connflow):
    command = ("--config-file", write("study.toml", STUDY))
    manifest = signal_study("data")
    connflow(manifest, "out", "participant", *command)
    assert len(list(Path("out").glob("sub-*/func/*relmat.tsv"))) == 12 and not list(Path("out").rglob("*far*"))
    connflow(manifest, "out", "group", *command, report=True, plugin="MultiProc")

    matrices = np.array([np.corrcoef(np.load(f"data/{number}.npy").T) for number in range(12)])
    off = ~np.eye(5, dtype=bool)
    mean = np.eye(5)
    mean[off] = np.tanh(np.arctanh(matrices[:, off]).mean(axis=0))
    deviations = ((matrices - mean) ** 2).mean(axis=1)
    np.testing.assert_allclose(tsv("out/sub-03/func/sub-03_stat-far_desc-none_deviation.tsv")["value"], deviations[2])
    results = tsv("out/group/odd/desc-none_results.tsv")
    np.testing.assert_allclose(results["t"], stats.ttest_ind(deviations[1::2], deviations[::2]).statistic)
    assert list(results.columns) == ["feature", "n", "effect", "t", "p", "p_fdr", "p_fwe"]
    assert "Runs were compared with the group mean." in Path("out/report.html").read_text()
    assert 'alt="far"' in Path("out/sub-03.html").read_text()

    assert connflow(manifest, "out", "all", *command).computed == 0
    changed = connflow(manifest, "out", "all", *command, "--set", "analysis.far.power=1")
    assert changed.computed == 12 * 2 + 3  # each deviation and its sink; the feature table, the test and its sink


def test_an_analysis_can_exclude_runs_and_fewer_inputs_reach_the_group(connflow):
    study = write("study.toml", STUDY)
    connflow(signal_study("data"), "out", "all", "--config-file", study, "--set", "analysis.far.largest=0.07")
    runs = tsv("out/group/qc/desc-none_runs.tsv")
    assert set(runs["reason"].dropna()) == {"far: It is too far from the group."}
    assert set(tsv("out/group/odd/desc-none_results.tsv")["n"]) == {np.sum(runs["status"] == "ok")}


def test_a_participant_level_step_gets_all_of_a_persons_runs(connflow):
    rows = tsv(signal_study("data")).assign(participant_id=np.repeat(list("abcd"), 3), run=[1, 2, 3] * 4)
    manifest = save_table("data/manifest.tsv", rows.drop(columns=["group", "site"]))
    study = '[analysis.sum]\nmethod = "total"\nselect = {run = [1, 3]}\n'
    study += '[analysis.test]\nmethod = "group_glm"\ninput = "sum"\nformula = "1"\n'
    for level in ("participant", "group"):
        connflow(manifest, "out", level, "--config-file", write("study.toml", study))
    expected = sum(np.corrcoef(np.load(f"data/{number}.npy").T) for number in (3, 5))
    np.testing.assert_allclose(tsv("out/sub-b/sub-b_stat-sum_desc-none_relmat.tsv", index_col=0), expected)
    assert set(tsv(one("out/group/test", "*results.tsv"))["n"]) == {4}


def test_analyses_that_feed_each_other_are_refused(connflow):
    study = write("study.toml", STUDY.replace('method = "group_mean"', 'method = "group_mean"\ninput = "far"'))
    assert "in a circle" in connflow("check", signal_study("data"), "--config-file", study, status=2).text
