"""A study's steps, and the stages that they fall into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from connflow.io.bids import Selection
from connflow.methods.group_summaries import QCFC, GroupMean, GroupMeasures
from connflow.parameters import Method
from connflow.workflows.analysis import LEVELS, Analysis, Level, Need, Output
from connflow.workflows.catalog import CATALOG


@dataclass(eq=False)
class StudyStep:
    """One named use of an analysis."""

    name: str
    level: Level
    gives: tuple[Output, ...]
    analysis: Analysis | None = None
    """None for extraction and denoising, which every study starts with."""
    method: Method | None = None
    sources: list[tuple[Need, "StudyStep", Output]] = field(default_factory=list)
    select: Selection = field(default_factory=Selection)
    stage: int = 0
    """Stages take the levels in turn: 0 is run, 1 participant, 2 group, 3 run again, and so on."""
    about: str | None = None
    """For a summary that connflow adds by itself: the analysis that it describes."""
    fit: "StudyStep | None" = None
    """For the per-run results of a joint fit: the group step of the same name, which makes them."""
    saved: Path | None = None
    """The model of an earlier study, or the folder that has one for each variant."""
    inputs: dict[str, str] = field(default_factory=dict)
    """By study-file key: what names each source."""
    replays: list["StudyStep"] = field(default_factory=list)
    """The steps whose methods it repeats on the signals, in order."""

    @property
    def readable_from(self) -> int:
        """The first stage that can read this step. What a joint fit publishes is there only after its stage."""
        return self.stage + bool(self.fit)

    @property
    def turn(self) -> int:
        """The levels take turns: 1 is the participant level and the first group stage, 2 what reads that, and so on."""
        return self.stage // len(LEVELS) + 1

    @property
    def is_early(self) -> bool:
        """Whether it needs no group result, and so belongs to the participant level."""
        return self.stage < FIRST_GROUP_STAGE

    @property
    def by_group(self) -> bool:
        """Whether its stage needs everybody at once."""
        return self.stage % len(LEVELS) == FIRST_GROUP_STAGE

    @property
    def depends_on_others(self) -> bool:
        """Whether a result of this step changes with who else is in the study."""
        learns = self.level == "group" or self.fit is not None
        return (learns and not self.saved) or any(source.depends_on_others for _, source, _ in self.sources)

    @property
    def folder(self) -> str:
        """Under ``group/``."""
        return "qc" if self.about and isinstance(self.method, QCFC) else self.about or self.name

    def accepts(self, entities: Mapping[str, str]) -> bool:
        """Whether a run passes this step's selection, and that of the steps that feed it run by run."""
        feeders = [source for _, source, _ in self.sources if source.level != "group"] + self.replays
        return self.select.accepts(entities) and all(source.accepts(entities) for source in feeders)


REGIONS = StudyStep(
    "regions", "run", (Output("overlay", "overlay", "overlay.npz"), Output("coverage", "coverage", "bold.tsv"))
)
TIMESERIES = StudyStep(
    "timeseries",
    "run",
    (
        Output("timeseries", "timeseries", "timeseries.tsv"),
        Output("design", "design", "design.tsv"),
        Output("raw", "raw", "raw.npz"),
    ),
)
FIRST_GROUP_STAGE = LEVELS.index("group")


def summary_steps(steps: list[StudyStep], groups: list[str]) -> list[StudyStep]:
    """Group means and QC-FC of every per-run matrix, and a table by group of per-run measures."""
    summaries = []
    for step in (step for step in steps if step.level == "run"):
        methods: dict[str, Method] = {}
        if step.gives[0].kind in CATALOG["group_mean"].needs[0].kinds:
            methods = {"qc_fc": QCFC(), "group_mean": GroupMean(by=groups)}
        elif step.gives[0].use == "summarised":
            methods = {"group_measures": GroupMeasures(by=groups)}
        for key, method in methods.items():
            analysis = CATALOG[key]
            sources = [(analysis.needs[0], step, step.gives[0])]
            stage = stage_of("group", [step])
            name = f"{step.name}+{key.replace('_', '')}"
            summaries.append(
                StudyStep(name, "group", analysis.gives, analysis, method, sources, stage=stage, about=step.name)
            )
    return summaries


def stage_of(level: Level, sources: list[StudyStep]) -> int:
    earliest = max((source.readable_from for source in sources), default=0)
    return earliest + (LEVELS.index(level) - earliest) % len(LEVELS)
