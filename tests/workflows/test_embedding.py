"""Interfaces alone, and builders inside a host that has Nipype's own plugins and settings."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from nipype import IdentityInterface, Merge, Node
from niworkflows.engine.workflows import LiterateWorkflow

from connflow import interfaces, methods, workflows
from connflow.errors import Excluded, InputError
from connflow.io import Atlas, load_array
from connflow.workflows import init_connflow_wf
from tests.helpers import one, save_table, signal_study, tsv, write


def run_files(folder):
    patterns = {"bold": "func/*bold.nii.gz", "mask": "func/*mask.nii.gz", "confounds": "func/*timeseries.tsv"}
    patterns |= {"wm_mask": "anat/*WM*", "csf_mask": "anat/*CSF*"}
    return {role: str(one(folder / "sub-01", pattern)) for role, pattern in patterns.items()} | {"repetition_time": 2.0}


def in_a_host(workflow, inputs, plugin="Linear"):
    """The host, and what arrives at a node after the workflow."""
    host = LiterateWorkflow(name="host", base_dir=str(Path.cwd()))
    host.__desc__ = "The host came first. "
    host.config["execution"] |= {
        "hash_method": "content",
        "remove_unnecessary_outputs": True,
        "poll_sleep_duration": 0.05,
    }
    source = Node(IdentityInterface(fields=list(inputs)), name="source")
    source.inputs.trait_set(**inputs)
    host.connect([(source, workflow, [(field, f"inputnode.{field}") for field in inputs])])
    fields = workflow.get_node("outputnode").inputs.copyable_trait_names()
    for field in fields:
        host.connect(workflow, f"outputnode.{field}", Node(Merge(1), name=f"got_{field}"), "in1")
    nodes = {node.name: node for node in host.run(plugin, {"n_procs": 2, "mp_context": "forkserver"})}
    return host, {field: nodes[f"got_{field}"].result.outputs.out or [] for field in fields}


@pytest.fixture
def cases(simulated):
    """For each builder: its arguments, its inputs, and the interface that does the same alone."""
    rows = tsv(manifest := signal_study("data"))
    regions = save_table("regions.tsv", {"name": list("abcde"), "network": list("XXYYY")})
    signals, matrices = [], []
    for name in rows["timeseries"]:
        (folder := Path("each", name).absolute()).mkdir(parents=True)
        denoise = interfaces.Denoise(timeseries=f"data/{name}", regions=regions, repetition_time=2, strategy="none")
        signals.append(denoise.run(cwd=folder).outputs.timeseries)
        matrices.append(interfaces.EstimateConnectivity(timeseries=signals[-1]).run(cwd=folder).outputs.matrix)
    runs = rows[["participant_id"]].to_dict("records")
    features = (
        interfaces.BuildFeatureTable(results=matrices, runs=runs).run(cwd=Path("each").absolute()).outputs.features
    )
    cohort, group = {"timeseries": signals, "runs": runs}, {"features": features, "covariates": str(manifest)}
    single, series = {"timeseries": signals[0]}, run_files(simulated)
    windows = []
    for path in signals:
        windows.append(interfaces.EstimateWindows(timeseries=path).run(cwd=Path(path).parent).outputs.windows)
    states, stacked = methods.States(n_states=3, n_init=2, n_splits=1), {"windows": windows, "runs": runs}
    sequence = interfaces.FitStates(**stacked, **states.settings()).run(cwd=Path("each").absolute()).outputs.sequence[0]
    events = save_table("events.tsv", {"onset": [20, 60], "duration": 30, "trial_type": ["a", "b"]})
    return {
        "windows": (methods.SlidingWindow(), single, "EstimateWindows"),
        "states": (states, stacked, "FitStates"),
        "metastates": (methods.Metastates(n_init=2), stacked, "FitMetastates"),
        "occupancy": (methods.StateOccupancy(), {"sequence": sequence, "events": str(events)}, "MeasureOccupancy"),
        "stationarity_test": (methods.StationarityTest(n_surrogates=3), cohort, "RunStationarityTest"),
        "group_measures": (methods.GroupMeasures(by=["group"]), group, "SummariseMeasures"),
        "extraction": (methods.Extraction(), series, "ExtractSignals"),
        "compcor": (methods.CompCor(), series, "ComputeCompCor"),
        "denoising": (methods.Denoising(strategy="none", low_pass=0.2), single | {"repetition_time": 2.0}, "Denoise"),
        "connectivity": (methods.Connectivity(), single, "EstimateConnectivity"),
        "cohort_connectivity": (
            methods.Connectivity(estimator="graphical_lasso", alpha="cohort"),
            cohort,
            "EstimateCohortConnectivity",
        ),
        "group_sparse": (methods.GroupSparse(alpha=0.05), cohort, "FitGroupSparse"),
        "tangent": (methods.Tangent(), cohort, "FitTangent"),
        "single_case": (
            methods.SingleCase(controls={"site": "A"}),
            cohort | {"covariates": str(save_table("sites.tsv", rows.assign(site=[*"A" * 11, "B"])))},
            "CompareCases",
        ),
        "integration": (methods.Integration(span="whole"), single, "MeasureIntegration"),
        "cohort_integration": (methods.Integration(), cohort, "MeasureCohortIntegration"),
        "compare_estimators": (
            methods.EstimatorComparison(estimators=["oas", "empirical"]),
            cohort,
            "CompareEstimators",
        ),
        "dcc": (methods.DCC(horizon=0), single, "FitDCC"),
        "wavelet_coherence": (methods.WaveletCoherence(low=0.05), single, "MeasureCoherence"),
        "change_points": (methods.ChangePoints(), single, "FindChangePoints"),
        "features": (None, {"results": matrices, "runs": runs}, "BuildFeatureTable"),
        "group_glm": (methods.GroupGLM(formula="group", n_permutations=99), group, "FitGroupGLM"),
        "group_mean": (methods.GroupMean(), group, "AverageMatrices"),
        "qc_fc": (methods.QCFC(motion="age"), group, "MeasureQCFC"),
    }


@pytest.mark.parametrize("name", [name[5:-3] for name in workflows.__all__ if name != "init_connflow_wf"])
def test_each_builder_in_a_host_gives_what_its_interface_gives_alone(name, cases, simulated):
    assert {case[2] for case in cases.values()} | {"ExportTable"} == set(interfaces.__all__)
    method, inputs, interface = cases[name]
    atlases = {"atlases": [Atlas.at(one(simulated, "atlas/*.nii.gz"))]} if name == "extraction" else {}
    workflow = getattr(workflows, f"init_{name}_wf")(*[method] if method else [], **atlases)
    prose = workflow.visit_desc()
    host, hosted = in_a_host(workflow, inputs)
    alone = getattr(interfaces, interface)(**inputs, **atlases, **(method.settings() if method else {})).run().outputs
    pairs = [
        pair
        for field, files in hosted.items()
        if files
        for pair in zip(files, np.atleast_1d(getattr(alone, field)), strict=True)
    ]
    for pair in pairs:
        np.testing.assert_array_equal(*(load_array(path).values for path in pair))
    assert pairs and host.visit_desc() == "The host came first. " + prose


@pytest.mark.parametrize("table", ["with components", "without"])
def test_the_whole_workflow_equals_the_command(connflow, fmriprep, table, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    inputs, atlas = run_files(fmriprep), one(fmriprep, "atlas/*.nii.gz")
    if table == "without":
        save_table(inputs["confounds"], tsv(inputs["confounds"]).filter(regex="^(?!.*comp_cor)"))
        Path(inputs["confounds"]).with_suffix(".json").unlink()
    connflow(fmriprep, "out", "participant", "--participant-label", "01", "--atlases", atlas, "Power264")
    host, got = in_a_host(
        init_connflow_wf([atlas, "Power264"]), inputs, "MultiProc" if table == "without" else "Linear"
    )
    for place, name in enumerate(["Demo", "Power264"]):
        for field, ending in (("timeseries", "timeseries"), ("matrix", "relmat"), ("coverage", "bold")):
            published = load_array(one("out/sub-01/func", f"*{name}*_{ending}.tsv"))
            np.testing.assert_array_equal(load_array(got[field][place]).values, published.values)
    assert load_array(got["timeseries"][0]).metadata["CompCorSource"] == ("image" if table == "without" else "table")
    prose = host.visit_desc()
    assert prose.startswith("The host came first. Regional signals") and "Unless the confounds table had them" in prose
    assert prose.count("With the strategy acompcor") == prose.count("Pearson correlation") == 1


def test_windows_in_a_host_are_filtered_with_the_confounds(simulated, connflow):
    workflow = init_connflow_wf(atlas := one(simulated, "atlas/*.nii.gz"), analyses={"dfc": methods.SlidingWindow()})
    got = in_a_host(workflow, run_files(simulated))[1]
    options = "--atlases", atlas, "--participant-label", "01", "--set", "analysis.dfc.method=sliding_window"
    connflow(simulated, "out", "participant", *options)
    for field, ending in (("dfc", "variability.tsv"), ("dfc_windows", "windows.npz")):
        np.testing.assert_array_equal(load_array(got[field][0]).values, load_array(one("out", f"**/*{ending}")).values)


def test_an_excluded_run_does_not_stop_the_host(simulated):
    workflow = init_connflow_wf(one(simulated, "atlas/*.nii.gz"), denoising=methods.Denoising(min_time=999))
    (matrix,) = in_a_host(workflow, run_files(simulated))[1]["matrix"]
    exported = interfaces.ExportTable(result=matrix).run().outputs
    with pytest.raises(Excluded, match="999"):
        load_array(exported.table)
    assert "999" in exported.metadata["Excluded"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"analyses": {"tangent": methods.Tangent()}}, "needs more than one run"),
        ({"analyses": {"coverage": methods.Connectivity()}}, "cannot name an output"),
        ({"atlases": ["Schaefer201"]}, "neither a file nor the name of an atlas"),
        ({"atlases": []}, "at least one"),
        ({"denoising": "36P"}, "needs a connflow.methods.Denoising"),
        ({"space": "MNI152NLin6Asym"}, "is in the space MNI152NLin2009cAsym"),
    ],
)
def test_mistakes_are_refused_when_the_workflow_is_built(simulated, options, message):
    with pytest.raises(InputError, match=message):
        init_connflow_wf(**{"atlases": [one(simulated, "atlas/*.nii.gz")]} | options)


def test_importing_and_running_change_none_of_the_hosts_settings():
    script = """
import copy, gc, logging, multiprocessing, os, signal, sys, warnings
import matplotlib, nipype, numpy, pandas, scipy.linalg, sklearn, threadpoolctl
matplotlib.use("pdf")
del os.environ["NIPYPE_NO_ET"]  # for connflow not to set; NO_ET still keeps Nipype off the network

def settings():
    loggers = [logging.root, *(logging.getLogger(f"nipype{name}") for name in ("", ".workflow", ".interface"))]
    return dict(
        environment=dict(os.environ), figures=dict(matplotlib.rcParams), warnings=list(warnings.filters),
        logging=[(logger.level, list(logger.handlers)) for logger in loggers], errors=numpy.geterr(),
        nipype=copy.deepcopy(nipype.config._sections), sklearn=sklearn.get_config(), folder=os.getcwd(),
        signals=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], hook=sys.excepthook,
        start=multiprocessing.get_start_method(allow_none=True), gc=gc.isenabled(), use=matplotlib.use,
        threads={pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        random=numpy.random.get_state()[1].tolist(),
    )

before = settings()
from connflow import interfaces, io, methods, workflows
for package in (interfaces, io, methods, workflows):
    for name in package.__all__:
        getattr(package, name)
numpy.save("signals.npy", numpy.random.default_rng(0).normal(size=(50, 4)))
interfaces.EstimateConnectivity(timeseries="signals.npy").run()
workflows.init_connflow_wf(["spheres.csv"])
print([key for key, value in settings().items() if value != before[key]])
"""
    write("spheres.csv", "x,y,z\n0,0,0\n9,9,9\n")
    environment = {key: value for key, value in os.environ.items() if key != "OPENBLAS_NUM_THREADS"} | {"NO_ET": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stdout + done.stderr
