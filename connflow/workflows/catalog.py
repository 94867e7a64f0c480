"""The analyses that a study file can name. Keys, saving, figures and reference docs follow from an entry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from connflow.methods.connectivity import Connectivity
from connflow.methods.estimator_comparison import EstimatorComparison
from connflow.methods.group_glm import GroupGLM
from connflow.methods.group_sparse import GroupSparse
from connflow.methods.group_summaries import QCFC, GroupMean
from connflow.methods.integration import Integration
from connflow.methods.single_case import SingleCase
from connflow.methods.tangent import Tangent
from connflow.parameters import Method
from connflow.workflows.connectivity import init_cohort_connectivity_wf, init_connectivity_wf
from connflow.workflows.estimator_comparison import init_compare_estimators_wf
from connflow.workflows.group_glm import init_group_glm_wf
from connflow.workflows.group_sparse import init_group_sparse_wf
from connflow.workflows.group_summaries import init_group_mean_wf, init_qc_fc_wf
from connflow.workflows.integration import init_cohort_integration_wf, init_integration_wf
from connflow.workflows.single_case import init_single_case_wf
from connflow.workflows.tangent import init_tangent_wf

Level = Literal["run", "participant", "group"]
LEVELS: tuple[Level, ...] = ("run", "participant", "group")


@dataclass(frozen=True)
class Need:
    """A field of the builder's inputnode, fed by another analysis.

    It receives one file, or a list of them when its source works at a finer level. The fields `runs` and
    `covariates`, if the inputnode has them, then say whose these are.
    """

    field: str
    kinds: tuple[str, ...] = ()
    """The kinds of output it accepts; none means any per-run or per-participant result."""
    key: str = "input"
    """The study-file key that names the source."""
    as_table: bool = False
    """Receive the feature table instead of the list."""


@dataclass(frozen=True)
class Output:
    """A field of the builder's outputnode that is published."""

    field: str
    kind: str
    """What consumers ask for, and what picks the figure."""
    ending: str
    """The end of the file's name; ``{name}`` stands for the analysis's."""


@dataclass(frozen=True)
class Analysis:
    method: type[Method]
    builder: Callable[..., Any]
    """Called as ``builder(method, name=...)``."""
    level: Level
    needs: tuple[Need, ...]
    gives: tuple[Output, ...]
    """The main output comes first."""
    learns: bool = False
    """Whether it fits something across people that other analyses could go on to use."""
    example: str = ""
    """TOML lines that make a sensible use of it, for `connflow init`."""
    each: tuple[Output, ...] = ()
    """For a joint fit, a group analysis with one need: the lists that hold a result for each run that it read.
    Other analyses see these as ordinary per-run results."""
    saved: str = ""
    """A study-file key, and inputnode field, for an earlier study's main output. The builder gets ``saved=True``."""
    alternative: "tuple[str, Any, Analysis] | None" = None
    """A key, a value, and the entry that takes over when the key has that value."""

    def given(self, table: Mapping[str, Any]) -> "Analysis":
        """The entry for these study-file keys."""
        if self.alternative and table.get(self.alternative[0]) == self.alternative[1]:
            return self.alternative[2]
        return self

    @property
    def offer(self) -> tuple[Level, tuple[Output, ...]]:
        """What an analysis that names this one as its input can read."""
        return ("run", self.each) if self.each else (self.level, self.gives)


_EDGES = Need("features", ("matrix",), as_table=True)

_SIGNALS = Need("timeseries", ("timeseries",))
_CORRELATIONS = Need("timeseries", ("timeseries", "matrix"))
_MATRIX = Output("matrix", "matrix", "relmat.tsv")
_NETWORKS = Output("networks", "networks", "networks.tsv")
_MATRICES = Output("matrices", "matrix", "relmat.tsv")
_ALPHAS = Output("alphas", "alphas", "alphas.tsv")
_COHORT_LASSO = Analysis(
    Connectivity, init_cohort_connectivity_wf, "group", (_SIGNALS,), (_ALPHAS,), learns=True, each=(_MATRICES,)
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
    "qc_fc": Analysis(QCFC, init_qc_fc_wf, "group", (_EDGES,), (Output("qc_fc", "qc_fc", "stat-{name}_qcfc.tsv"),)),
}
