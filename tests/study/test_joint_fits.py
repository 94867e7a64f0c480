"""Analyses that are fitted across runs, and still give each run an ordinary result."""

import json
from pathlib import Path

import numpy as np
import pytest
from nipype import Node, Workflow

from connflow.errors import Excluded
from connflow.io import load_array, save_array
from connflow.labeled import exclusion
from connflow.methods import Connectivity, GroupSparse, Integration, SingleCase, Tangent
from connflow.workflows import init_tangent_wf
from tests.helpers import one, save_table, signal_study, tsv, write

LASSO = 'method = "connectivity"\nkind = "partial_correlation"\nestimator = "graphical_lasso"\n'
JOINT = {
    "tangent": ('method = "tangent"\n', Tangent().compute),
    "sparse": ('method = "group_sparse"\n', GroupSparse().compute),
    "cohort": (
        f'{LASSO}alpha = "cohort"\n',
        Connectivity(kind="partial_correlation", estimator="graphical_lasso", alpha="cohort").compute_cohort,
    ),
}
TEST = '[analysis.test]\nmethod = "group_glm"\nformula = "group"\nn_permutations = 199\n'


def signals(numbers):
    return [np.load(f"data/{number}.npy") for number in numbers]


def published(number, name, folder="out"):
    return tsv(one(folder, f"sub-{number + 1:02d}/func/*stat-{name}_*relmat.tsv"), index_col=0).to_numpy()


def study(text):
    return "--config-file", write("study.toml", text)


@pytest.mark.parametrize("name", JOINT)
def test_each_run_gets_its_own_result_around_failed_and_excluded_runs(connflow, name):
    manifest, (keys, compute) = signal_study("data", n_people=16), JOINT[name]
    Path("data/2.npy").write_text("damaged")
    np.save("data/7.npy", np.load("data/7.npy")[:10])
    options = study(f"[analysis.{name}]\n{keys}{TEST}")
    assert "needs all runs at once" in connflow(manifest, "out", "participant", *options, status=1).text
    connflow(manifest, "out", "group", *options, status=1, report=True, plugin="MultiProc")

    good = [number for number in range(16) if number not in (2, 7)]
    for number, expected in zip(good, compute(signals(good)).matrices, strict=True):
        np.testing.assert_allclose(published(number, name), expected.values, atol=1e-6)
    assert list(tsv("out/group/qc/desc-none_runs.tsv")["status"][[1, 2, 7]]) == ["ok", "failed", "excluded"]
    results = tsv("out/group/test/desc-none_results.tsv")
    assert results["p_fwe"][0] <= 0.05 and results["p"].idxmin() == 0 and set(results["n"]) == {14}
    assert f'alt="{name}"' in Path("out/sub-01.html").read_text()
    page = Path("out/report.html").read_text()
    assert ("Tangent reference" if name == "tangent" else "Choice of alpha") in page and "[@" not in page
    assert page.count("Riemannian mean of all" if name == "tangent" else "duality gap of") == 1
    sources = json.loads(one("out/sub-01/func", f"*stat-{name}*.json").read_text())["Sources"]
    assert [Path("out", source.removeprefix("bids::")).is_file() for source in sources] == [True, True]


def test_a_new_person_changes_everybodys_residual_and_a_failed_fit_withdraws_them(connflow):
    manifest, options = signal_study("data"), study('[analysis.t]\nmethod = "tangent"')
    few = ("--participant-label", *(f"{number:02d}" for number in range(1, 12)))
    connflow(manifest, "out", "all", *options, *few)
    before = published(0, "t")
    connflow(manifest, "out", "all", *options)
    np.testing.assert_allclose(published(0, "t"), Tangent().fit_transform(signals(range(12)))[0], atol=1e-8)
    assert np.abs(published(0, "t") - before).max() > 1e-3
    one("out/sub-04/func", "*stat-t_*relmat.tsv").unlink()
    assert connflow(manifest, "out", "all", *options).computed == 1

    np.save("data/3.npy", np.load("data/3.npy")[:, [0, 0, 2, 3, 4]])
    text = connflow(manifest, "out", "all", *options, "--set", "analysis.t.estimator=empirical", status=1).text
    assert text.count("sub-04: The covariance of 5 regions") == 1 and "12 runs ok" in text
    assert not list(Path("out").glob("sub-*/func/*stat-t_*.tsv"))


def test_a_fit_of_fewer_people_withdraws_what_rested_on_the_earlier_fit(connflow):
    text = '[analysis.p]\nmethod = "connectivity"\n[analysis.t]\nmethod = "tangent"'
    command = (signal_study("data"), "out", "all", *study(text))
    connflow(*command, report=True)
    assert "needs 2 participants" in connflow(*command, "--participant-label", "01", status=2).text
    connflow(*command, "--participant-label", "01", "02", "03")
    assert [len(list(Path("out").glob(f"sub-*/func/*stat-{name}_*.tsv"))) for name in "pt"] == [12, 3]
    assert one("out/sub-09/func", "*stat-t_*.tsv.outdated") and not Path("out/sub-09.html").exists()
    connflow(*command)
    np.testing.assert_allclose(published(8, "t"), Tangent().fit_transform(signals(range(12)))[8], atol=1e-8)


@pytest.mark.parametrize("span", ["shortest", "whole"])
def test_integration_of_signals_with_and_without_the_cohort(connflow, span):
    manifest, regions = signal_study("data"), save_table("r.tsv", {"name": list("abcde"), "network": list("XXYYY")})
    np.save("data/0.npy", np.load("data/0.npy")[:30])
    options = study(f'[analysis.info]\nmethod = "integration"\nspan = "{span}"')
    connflow(manifest, "out", "participant" if span == "whole" else "all", *options, "--regions", regions)
    expected = Integration(span=span).compute_cohort(signals(range(12)), networks=list("XXYYY"))
    np.testing.assert_allclose(published(5, "info"), expected.matrices[5].values)
    np.testing.assert_allclose(tsv(one("out/sub-06/func", "*networks.tsv"), index_col=0), expected.networks[5].values)


def test_select_limits_who_is_fitted(connflow):
    rows = tsv(signal_study("data")).assign(participant_id=np.repeat(list("abcd"), 3), run=[1, 2, 3] * 4)
    manifest = save_table("data/manifest.tsv", rows.drop(columns=["group", "site"]).drop(index=0))
    connflow(manifest, "out", "all", *study('[analysis.t]\nmethod = "tangent"\nselect = {run = [1, 3]}'))
    expected = Tangent().fit_transform(signals([2, 3, 5, 6, 8, 9, 11]), participants=list("abbccdd"))
    np.testing.assert_allclose(load_array(one("out", "sub-b/func/*run-3_stat-t_*.tsv")).values, expected[2], atol=1e-8)
    assert len(list(Path("out").glob("sub-*/func/*stat-t_*.tsv"))) == 7


@pytest.mark.parametrize("path", ["old/group/t", "old/group/t/desc-none_reference.tsv"])
def test_a_saved_reference_is_applied_to_one_new_person(connflow, path):
    manifest, people = signal_study("data"), [f"{number:02d}" for number in range(1, 12)]
    connflow(manifest, "old", "all", *study('[analysis.t]\nmethod = "tangent"'), "--participant-label", *people)
    file = write("elsewhere/study.toml", f'[analysis.new]\nmethod = "tangent"\nreference = "../{path}"')
    done = connflow(manifest, "out", "all", "--config-file", file, "--participant-label", "12", report=True)
    expected = Tangent().fit(signals(range(11))).transform(signals([11]))[0]
    np.testing.assert_allclose(published(11, "new"), expected, atol=1e-8)
    assert "saved reference of 11 people" in done.text and "an earlier cohort" in Path("out/report.html").read_text()
    for wrong, words in (("old", "Give group/NAME"), (manifest, "is not a tangent reference")):
        assert (
            words
            in connflow(
                "check", manifest, "--config-file", file, "--set", f"analysis.new.reference={wrong}", status=2
            ).text
        )


def test_matrices_feed_integration_and_the_tangent_space_and_those_feed_tests(connflow):
    manifest = signal_study("data", n_people=24)
    regions = save_table("regions.tsv", {"name": list("abcde"), "network": ["X", "X", "Y", "Y", "Y"]})
    text = """
        [analysis.sparse]
        method = "group_sparse"
        kind = "covariance"
        alpha = 0.01
        [analysis.info]
        method = "integration"
        input = "sparse"
        [analysis.t]
        method = "tangent"
        input = "sparse"
        [analysis.cases]
        method = "single_case"
        input = "t"
        controls = {group = "control"}
    """
    connflow(manifest, "out", "all", *study(f'{text}\n{TEST}input = "info"'), "--regions", regions, report=True)
    matrices = GroupSparse(kind="covariance", alpha=0.01).compute(signals(range(24))).matrices
    expected = Integration(estimator="precomputed").compute(matrices[3], networks=list("XXYYY")).matrix
    np.testing.assert_allclose(published(3, "info"), expected.values, atol=1e-6)
    residuals = Tangent(estimator="precomputed").compute(matrices).matrices
    cases = SingleCase(controls={"group": "control"}).compute(residuals, tsv(manifest))
    np.testing.assert_allclose(tsv("out/group/cases/desc-none_sub-04_edges.tsv")["t"], cases.edges[1]["t"], atol=1e-4)
    assert list(tsv("out/group/cases/desc-none_results.tsv")["participant_id"][:2]) == ["sub-02", "sub-04"]
    results = tsv("out/group/test/desc-none_results.tsv")
    assert list(results["source"] + results["target"]) == ["XX", "XY", "YY"] and results["p_fwe"][0] <= 0.05
    assert 'alt="t of sub-' in Path("out/report.html").read_text() and "Networks" in Path("out/sub-01.html").read_text()


def test_check_names_what_cannot_work(connflow):
    text = """
        [analysis.partial]
        method = "connectivity"
        kind = "partial_correlation"
        [analysis.t]
        method = "tangent"
        input = "partial"
        [analysis.info]
        method = "integration"
        [analysis.cases]
        method = "single_case"
        controls = {group = "healthy"}
    """
    found = connflow("check", signal_study("data"), *study(text), status=2).text
    for words in ("it gives Ledoit-Wolf partial correlation", "info: The regions have no networks", "group 'healthy'"):
        assert words in found


@pytest.mark.parametrize(
    "keys", [f"{LASSO}alpha = 0.01\n", 'method = "group_sparse"\n', 'method = "tangent"\ntol = 1e-10\n']
)
def test_failure_to_converge_is_recorded_printed_and_shown(connflow, keys):
    done = connflow(signal_study("data"), "out", "all", *study(f"[analysis.fit]\n{keys}max_iter = 1"), report=True)
    assert "did not converge" in done.text
    assert any(json.loads(path.read_text()).get("Converged") is False for path in Path("out").rglob("*desc-none*.json"))
    findings = Path("out/report.html").read_text().split("<h2>Quality control")[0]
    assert "did not converge" in findings


def test_each_runs_own_alpha_is_tabulated_and_a_test_on_it_gets_a_note(connflow):
    done = connflow(signal_study("data"), "out", "all", *study(f"[analysis.lasso]\n{LASSO}{TEST}"), report=True)
    method = Connectivity(kind="partial_correlation", estimator="graphical_lasso")
    expected = [method.compute(run).metadata["Alpha"] for run in signals(range(12))]
    np.testing.assert_allclose(tsv("out/group/qc/desc-none_runs.tsv")["lasso_alpha"], expected)
    assert "its own alpha" in done.text and 'alt="Sparsity of lasso"' in Path("out/report.html").read_text()


def test_results_from_before_the_graphical_lassos_keys_existed_are_still_current(connflow):
    manifest = signal_study("data")
    connflow(manifest, "out", "participant")
    for path in Path("out").glob("sub-*/log/*pearson*.json"):
        record = json.loads(path.read_text())
        for key in ("alpha", "tol", "max_iter"):
            del record["Recipe"][f"analysis.pearsoncorrelation.{key}"]
        path.write_text(json.dumps(record))
    assert "12 runs ok" in connflow(manifest, "out", "group").text


def test_in_a_hosts_workflow_an_excluded_run_keeps_its_place(tmp_path):
    signal_study("data", n_people=3)
    files = [str(tmp_path / f"data/{number}.npy") for number in range(3)]
    files.insert(1, str(save_array(exclusion("It moved."), tmp_path / "excluded.npz")))
    host, tangent = Workflow("host", base_dir=tmp_path), init_tangent_wf(Tangent())
    tangent.inputs.inputnode.timeseries = files
    host.add_nodes([tangent])
    (node,) = (node for node in host.run() if isinstance(node, Node))
    matrices = node.result.outputs.matrices
    with pytest.raises(Excluded, match="It moved"):
        load_array(matrices.pop(1))
    np.testing.assert_allclose(
        [load_array(path).values for path in matrices], Tangent().fit_transform(signals(range(3)))
    )
