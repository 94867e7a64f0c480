"""The study's analyses, checked against the catalogue and sorted into stages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from connflow.errors import InputError, Problems, listing, suggest
from connflow.io.bids import Selection, selection_of
from connflow.methods.group_summaries import QCFC, GroupMean
from connflow.parameters import Method
from connflow.workflows.catalog import CATALOG, LEVELS, Analysis, Level, Need, Output

DEFAULT_ANALYSIS = "pearsoncorrelation"
_RESERVED = ("timeseries", "regions", "qc", "mean", "coverage")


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
        feeders = (source for _, source, _ in self.sources if source.level != "group")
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


def resolve_steps(tables: Mapping[str, Mapping[str, Any]], seed: int, problems: Problems) -> list[StudyStep]:
    """The analyses that are free of mistakes, each after its sources."""
    resolver = _Resolver(dict(tables) or {DEFAULT_ANALYSIS: {"method": "connectivity"}}, seed, problems)
    for name in list(resolver.tables):
        resolver.resolve(name, ())
    return [part for step in resolver.steps.values() if step for part in (step.fit, step) if part]


def summary_steps(steps: list[StudyStep], groups: list[str]) -> list[StudyStep]:
    """Group means and QC-FC of every per-run matrix."""
    summaries = []
    for step in steps:
        if step.level == "run" and step.gives[0].kind == "matrix":
            for key, method in (("qc_fc", QCFC()), ("group_mean", GroupMean(by=groups))):
                analysis = CATALOG[key]
                sources = [(analysis.needs[0], step, step.gives[0])]
                stage = _stage("group", [step])
                name = f"{step.name}+{key.replace('_', '')}"
                summaries.append(
                    StudyStep(name, "group", analysis.gives, analysis, method, sources, stage=stage, about=step.name)
                )
    return summaries


def _stage(level: Level, sources: list[StudyStep]) -> int:
    earliest = max((source.readable_from for source in sources), default=0)
    return earliest + (LEVELS.index(level) - earliest) % len(LEVELS)


def _fitting(need: Need, level: Level, gives: tuple[Output, ...]) -> Output | None:
    if level == "group" and (need.as_table or not need.kinds):
        return None
    return next((output for output in gives if output.kind in need.kinds or not need.kinds), None)


class _Resolver:
    def __init__(self, tables: dict[str, Mapping[str, Any]], seed: int, problems: Problems) -> None:
        self.tables, self.seed, self.problems = tables, seed, problems
        self.steps: dict[str, StudyStep | None] = {}

    def resolve(self, name: str, waiting: tuple[str, ...]) -> StudyStep | None:
        if name not in self.steps:
            step = None
            with self.problems.collect(f"analysis.{name}."):
                step = self._step(name, (*waiting, name))
            self.steps[name] = step
        return self.steps[name]

    def _step(self, name: str, chain: tuple[str, ...]) -> StudyStep | None:
        table, local = dict(self.tables[name]), Problems()
        key = table.pop("method", None)
        if name.casefold() in _RESERVED:
            raise InputError(f"method: connflow uses the name '{name}' itself; call the analysis something else.")
        if not isinstance(key, str) or key not in CATALOG:
            found = "this key is required" if key is None else f"there is none named '{key}'"
            raise InputError(f"method: {found}. {suggest(str(key), CATALOG)}")
        analysis = CATALOG[key].given(table)
        step = StudyStep(name, analysis.level, analysis.gives, analysis)
        with local.collect("select: "):
            select = table.pop("select", {})
            if not isinstance(select, dict):
                raise InputError('write it as select = {task = "rest"}.')
            step.select = selection_of(select)
        for need in analysis.needs:
            with local.collect(f"{need.key}: "):
                if source := self._source(need, table.pop(need.key, None), chain):
                    step.sources.append((need, *source))
        if analysis.saved and (saved := table.pop(analysis.saved, None)) is not None:
            step.saved = Path(str(saved))
        known = ["method", "select", *(need.key for need in analysis.needs), *analysis.method.parameters()]
        known += [analysis.saved] if analysis.saved else []
        for unknown in [key for key in table if key not in known]:
            local.error(f"{unknown}: unknown key. {suggest(unknown, known)}")
            del table[unknown]
        with local.collect():
            seed = {"random_state": self.seed} if "random_state" in known else {}
            step.method = analysis.method.from_settings(seed | table)
        for need, feeder, _ in step.sources:
            with local.collect(f"{need.key}: '{feeder.name}' does not fit: "):
                step.method = step.method and step.method.reading(feeder.method)
        for error in local.errors:
            self.problems.error(f"analysis.{name}.{error}")
        step.stage = _stage(analysis.level, [source for _, source, _ in step.sources])
        if not step.method or len(step.sources) < len(analysis.needs):
            return None
        return replace(step, level="run", gives=analysis.each, fit=step) if analysis.each else step

    def _source(self, need: Need, name: Any, chain: tuple[str, ...]) -> tuple[StudyStep, Output] | None:
        """None if the source has mistakes of its own, which are reported under its name."""
        name = self._default_source(need, chain) if name is None else str(name)
        if name == DEFAULT_ANALYSIS:
            self.tables.setdefault(name, {"method": "connectivity"})
        if name in chain:
            raise InputError(f"analyses feed each other in a circle ({' <- '.join((*chain, name))}).")
        if name != TIMESERIES.name and name not in self.tables:
            raise InputError(
                f"there is no analysis '{name}'. {suggest(name, [*self.tables, TIMESERIES.name, DEFAULT_ANALYSIS])}"
            )
        source = TIMESERIES if name == TIMESERIES.name else self.resolve(name, chain)
        if source is None:
            return None
        output = _fitting(need, source.level, source.gives)
        if output is None or (need.as_table and source is TIMESERIES and not need.kinds):
            wanted = " or ".join(need.kinds) or "per-run result"
            raise InputError(f"'{name}' gives a {source.level}-level {source.gives[0].kind}, but a {wanted} is needed.")
        return source, output

    def _default_source(self, need: Need, chain: tuple[str, ...]) -> str:
        if TIMESERIES.gives[0].kind in need.kinds:
            return TIMESERIES.name
        entries = {name: CATALOG.get(str(table.get("method"))) for name, table in self.tables.items()}
        fitting = [
            name for name, entry in entries.items() if entry and name not in chain and _fitting(need, *entry.offer)
        ]
        if not fitting and _fitting(need, "run", CATALOG["connectivity"].gives):
            return DEFAULT_ANALYSIS
        if len(fitting) != 1:
            raise InputError(f"name the analysis to read; {listing(fitting) or 'none of them'} would fit.")
        return fitting[0]
