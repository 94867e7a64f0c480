"""The analyses that a study file can name."""

from connflow.methods.connectivity import Connectivity
from connflow.methods.dynamics.change_points import ChangePoints
from connflow.methods.dynamics.coherence import WaveletCoherence
from connflow.methods.dynamics.dcc import DCC
from connflow.methods.dynamics.metastates import Metastates
from connflow.methods.dynamics.occupancy import StateOccupancy
from connflow.methods.dynamics.states import States
from connflow.methods.dynamics.stationarity import StationarityTest
from connflow.methods.dynamics.windows import SlidingWindow
from connflow.methods.estimator_comparison import EstimatorComparison
from connflow.methods.group_glm import GroupGLM
from connflow.methods.group_sparse import GroupSparse
from connflow.methods.group_summaries import QCFC, GroupMean, GroupMeasures
from connflow.methods.integration import Integration
from connflow.methods.single_case import SingleCase
from connflow.methods.tangent import Tangent
from connflow.workflows.analysis import Analysis, Need, Output
from connflow.workflows.connectivity import init_cohort_connectivity_wf, init_connectivity_wf
from connflow.workflows.coupling import init_change_points_wf, init_dcc_wf, init_wavelet_coherence_wf
from connflow.workflows.estimator_comparison import init_compare_estimators_wf
from connflow.workflows.group_glm import init_group_glm_wf
from connflow.workflows.group_sparse import init_group_sparse_wf
from connflow.workflows.group_summaries import init_group_mean_wf, init_group_measures_wf, init_qc_fc_wf
from connflow.workflows.integration import init_cohort_integration_wf, init_integration_wf
from connflow.workflows.single_case import init_single_case_wf
from connflow.workflows.states import init_metastates_wf, init_occupancy_wf, init_states_wf
from connflow.workflows.stationarity import init_stationarity_test_wf
from connflow.workflows.tangent import init_tangent_wf
from connflow.workflows.windows import init_windows_wf

_EDGES = Need("features", ("matrix", "variability", "coherence"), as_table=True)

_SIGNALS = Need("timeseries", ("timeseries",))
_CORRELATIONS = Need("timeseries", ("timeseries", "matrix"))
_MATRIX = Output("matrix", "matrix", "relmat.tsv")
_NETWORKS = Output("networks", "networks", "networks.tsv")
_MATRICES = Output("matrices", "matrix", "relmat.tsv")
_ALPHAS = Output("alphas", "alphas", "alphas.tsv")
_COHORT_LASSO = Analysis(
    Connectivity, init_cohort_connectivity_wf, "group", (_SIGNALS,), (_ALPHAS,), learns=True, each=(_MATRICES,)
)

_FILTERED = Need("timeseries", ("timeseries",), also=("design",))
_WINDOWS = Need("windows", ("windows",))
_OVER_TIME = (
    Output("variability", "variability", "variability.tsv"),
    Output("windows", "windows", "windows.npz", use="none"),
)

_WHOLE_INTEGRATION = Analysis(Integration, init_integration_wf, "run", (_CORRELATIONS,), (_MATRIX, _NETWORKS))

CATALOG: dict[str, Analysis] = {
    "connectivity": Analysis(
        Connectivity,
        init_connectivity_wf,
        "run",
        (_SIGNALS,),
        (_MATRIX,),
        alternative=("alpha", "cohort", _COHORT_LASSO),
    ),
    "group_sparse": Analysis(
        GroupSparse, init_group_sparse_wf, "group", (_SIGNALS,), (_ALPHAS,), learns=True, each=(_MATRICES,)
    ),
    "tangent": Analysis(
        Tangent,
        init_tangent_wf,
        "group",
        (_CORRELATIONS,),
        (Output("reference", "reference", "reference.tsv"),),
        learns=True,
        each=(_MATRICES,),
        saved="reference",
    ),
    "compare_estimators": Analysis(
        EstimatorComparison,
        init_compare_estimators_wf,
        "group",
        (_SIGNALS,),
        (Output("results", "comparison", "results.tsv"), Output("likelihoods", "likelihoods", "likelihoods.tsv")),
    ),
    "integration": Analysis(
        Integration,
        init_cohort_integration_wf,
        "group",
        (_CORRELATIONS,),
        (Output("means", "networks", "networks.tsv"),),
        each=(_MATRICES, _NETWORKS),
        alternative=("span", "whole", _WHOLE_INTEGRATION),
    ),
    "single_case": Analysis(
        SingleCase,
        init_single_case_wf,
        "group",
        (_CORRELATIONS,),
        (Output("results", "cases", "results.tsv"), Output("edges", "edges", "edges.tsv")),
        example='controls = {group = "control"}',
    ),
    "sliding_window": Analysis(SlidingWindow, init_windows_wf, "run", (_FILTERED,), _OVER_TIME),
    "dcc": Analysis(
        DCC,
        init_dcc_wf,
        "run",
        (_SIGNALS,),
        (
            *_OVER_TIME,
            Output("weights", "dcc_weights", "weights.npz"),
            Output("garch", "garch", "garch.tsv"),
        ),
    ),
    "wavelet_coherence": Analysis(
        WaveletCoherence,
        init_wavelet_coherence_wf,
        "run",
        (_SIGNALS,),
        (
            Output("coherence", "coherence", "coherence.tsv"),
            Output("phase", "phase", "phase.tsv"),
            Output("shares", "phase_shares", "shares.npz"),
            _OVER_TIME[1],
        ),
    ),
    "change_points": Analysis(
        ChangePoints,
        init_change_points_wf,
        "run",
        (_SIGNALS,),
        (
            Output("measures", "change_points", "measures.tsv", use="summarised"),
            Output("segments", "segments", "segments.tsv", use="none"),
            Output("matrices", "segment_matrices", "matrices.npz", use="none"),
        ),
    ),
    "states": Analysis(
        States,
        init_states_wf,
        "group",
        (_WINDOWS,),
        (
            Output("model", "states", "model.npz"),
            Output("centroids", "centroid", "relmat.tsv"),
            Output("summary", "table", "states.tsv"),
            Output("elbow", "table", "elbow.tsv"),
            Output("pooled_transitions", "table", "transitions.tsv"),
            Output("sequences", "table", "sequences.npz"),
        ),
        learns=True,
        each=(
            Output("measures", "state_run", "measures.tsv", use="summarised"),
            Output("sequence", "sequence", "sequence.tsv", use="none"),
            Output("transitions", "transitions", "transitions.tsv"),
            Output("connectivity", "by_state", "connectivity.npz", use="pooled"),
        ),
        saved="model",
    ),
    "metastates": Analysis(
        Metastates,
        init_metastates_wf,
        "group",
        (_WINDOWS,),
        (
            Output("model", "metastates", "model.npz"),
            Output("patterns", "pattern", "relmat.tsv"),
            Output("occupancy", "table", "occupancy.tsv"),
        ),
        learns=True,
        each=(
            Output("measures", "metastate_run", "measures.tsv", use="summarised"),
            Output("levels", "levels", "levels.tsv", use="none"),
            Output("visited", "table", "occupancy.tsv", use="none"),
        ),
        saved="model",
    ),
    "state_occupancy": Analysis(
        StateOccupancy,
        init_occupancy_wf,
        "run",
        (Need("sequence", ("sequence",)),),
        (Output("occupancy", "occupancy", "occupancy.tsv", use="summarised"), Output("excess", "excess", "excess.tsv")),
        events=True,
    ),
    "stationarity_test": Analysis(
        StationarityTest,
        init_stationarity_test_wf,
        "group",
        (Need("timeseries", ("sequence", "windows"), also=("design",), replayed=True),),
        (
            Output("results", "stationarity", "results.tsv"),
            Output("edges", "edges", "edges.tsv"),
            Output("by_run", "table", "byrun.tsv"),
            Output("null", "table", "null.tsv"),
            Output("centroids", "table", "centroids.npz"),
        ),
        each=(Output("measures", "measures", "measures.tsv", use="summarised"),),
    ),
    "group_glm": Analysis(
        GroupGLM,
        init_group_glm_wf,
        "group",
        (Need("features", as_table=True),),
        (Output("results", "test", "results.tsv"),),
        example='formula = "group + age + site + mean_fd"\ncontrast = "group[patient] - group[control]"',
    ),
    "group_mean": Analysis(
        GroupMean,
        init_group_mean_wf,
        "group",
        (_EDGES,),
        (Output("means", "mean", "stat-mean_relmat.tsv"),),
        learns=True,
    ),
    "group_measures": Analysis(
        GroupMeasures,
        init_group_measures_wf,
        "group",
        (Need("features", as_table=True),),
        (
            Output("table", "by_group", "stat-{name}_measures.tsv"),
            Output("summary", "table", "stat-{name}_summary.tsv"),
        ),
    ),
    "qc_fc": Analysis(QCFC, init_qc_fc_wf, "group", (_EDGES,), (Output("qc_fc", "qc_fc", "stat-{name}_qcfc.tsv"),)),
}
