"""The analyses that a study file can name. Keys, saving, figures and reference docs follow from an entry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from connflow.methods.connectivity import Connectivity
from connflow.methods.group_glm import GroupGLM
from connflow.methods.group_summaries import QCFC, GroupMean
from connflow.parameters import Method
from connflow.workflows.connectivity import init_connectivity_wf
from connflow.workflows.group_glm import init_group_glm_wf
from connflow.workflows.group_summaries import init_group_mean_wf, init_qc_fc_wf

Level = Literal["run", "participant", "group"]
LEVELS: tuple[Level, ...] = ("run", "participant", "group")


@dataclass(frozen=True)
class Need:
    """A field of the builder's inputnode, fed by another analysis.

    It receives one file, or a list of them when its source works at a finer level.
    """

    field: str
    kinds: tuple[str, ...] = ()
    """The kinds of output it accepts; none means any per-run or per-participant result."""
    key: str = "input"
    """The study-file key that names the source."""
    as_table: bool = False
    """Receive the feature table instead of the list, and the covariates too."""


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


_EDGES = Need("features", ("matrix",), as_table=True)

CATALOG: dict[str, Analysis] = {
    "connectivity": Analysis(
        Connectivity,
        init_connectivity_wf,
        "run",
        (Need("timeseries", ("timeseries",)),),
        (Output("matrix", "matrix", "relmat.tsv"),),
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
