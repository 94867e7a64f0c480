"""The study's analyses, checked against the catalogue and linked to their sources."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from connflow.errors import InputError, Problems, listing, suggest
from connflow.io.bids import selection_of
from connflow.study.steps import TIMESERIES, StudyStep, stage_of
from connflow.workflows.analysis import Level, Need, Output
from connflow.workflows.catalog import CATALOG

DEFAULT_ANALYSIS = "pearsoncorrelation"
#: Analyses that a study has, with their defaults, as soon as another one needs them.
IMPLIED = {DEFAULT_ANALYSIS: "connectivity", "windows": "sliding_window", "states": "states"}
_RESERVED = ("timeseries", "regions", "qc", "mean", "coverage")


def resolve_steps(tables: Mapping[str, Mapping[str, Any]], seed: int, problems: Problems) -> list[StudyStep]:
    """The analyses that are free of mistakes, each after its sources."""
    resolver = _Resolver(dict(tables) or {DEFAULT_ANALYSIS: {"method": "connectivity"}}, seed, problems)
    for name in list(resolver.tables):
        resolver.resolve(name, ())
    return [part for step in resolver.steps.values() if step for part in (step.fit, step) if part]


def _fitting(need: Need, level: Level, gives: tuple[Output, ...]) -> list[Output]:
    if level == "group" and (need.as_table or not need.kinds):
        return []
    return [output for output in gives if (output.kind in need.kinds if need.kinds else output.use != "none")]


class _Resolver:
    def __init__(self, tables: dict[str, Mapping[str, Any]], seed: int, problems: Problems) -> None:
        self.tables, self.seed, self.problems = tables, seed, problems
        self.declared = list(tables)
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
                step.inputs[need.key] = str(
                    table.pop(need.key) if need.key in table else self._default_source(need, chain)
                )
                if read := self._source(need, step.inputs[need.key], chain):
                    _link(step, need, *read)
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
        for need, source, _ in step.sources:
            for feeder in step.replays or [source]:
                with local.collect(f"{need.key}: '{feeder.name}' does not fit: "):
                    step.method = step.method and step.method.reading(feeder.method)
        for error in local.errors:
            self.problems.error(f"analysis.{name}.{error}")
        step.stage = stage_of(analysis.level, [source for _, source, _ in step.sources])
        if not step.method or len(step.sources) < len(analysis.needs):
            return None
        return replace(step, level="run", gives=analysis.each, fit=step) if analysis.each else step

    def _source(self, need: Need, given: str, chain: tuple[str, ...]) -> tuple[StudyStep, Output] | None:
        """None if the source has mistakes of its own, which are reported under its name."""
        name, _, field = given.partition(".")
        if name in IMPLIED:
            self.tables.setdefault(name, {"method": IMPLIED[name]})
        if name in chain:
            raise InputError(f"analyses feed each other in a circle ({' <- '.join((*chain, name))}).")
        if name != TIMESERIES.name and name not in self.tables:
            raise InputError(
                f"there is no analysis '{name}'. {suggest(name, [*self.tables, TIMESERIES.name, DEFAULT_ANALYSIS])}"
            )
        source = TIMESERIES if name == TIMESERIES.name else self.resolve(name, chain)
        if source is None:
            return None
        outputs = _fitting(need, source.level, source.gives)
        if not outputs or (need.as_table and source is TIMESERIES and not need.kinds):
            wanted = " or ".join(need.kinds) or "per-run result"
            raise InputError(f"'{name}' gives a {source.level}-level {source.gives[0].kind}, but a {wanted} is needed.")
        for output in outputs:
            if field in ("", output.field):
                return source, output
        options = [f"{name}.{output.field}" for output in outputs]
        raise InputError(f"'{name}' has no result '{field}' that can be read here. Choose from: {listing(options)}.")

    def _default_source(self, need: Need, chain: tuple[str, ...]) -> str:
        if TIMESERIES.gives[0].kind in need.kinds:
            return TIMESERIES.name
        declared = {name: self.tables[name].get("method") for name in self.declared if name not in chain}
        for methods in (declared, IMPLIED):
            entries = {name: CATALOG[key] for name, key in methods.items() if isinstance(key, str) and key in CATALOG}
            for kinds in (need.kinds[at : at + 1] for at in range(len(need.kinds) or 1)):
                fitting = [
                    name for name, entry in entries.items() if _fitting(replace(need, kinds=kinds), *entry.offer)
                ]
                if len(fitting) > 1 and methods is declared:
                    raise InputError(f"name the analysis to read; {listing(fitting)} would fit.")
                if fitting:
                    return fitting[0]
        raise InputError("name the analysis to read; none of them would fit.")


def _link(step: StudyStep, need: Need, source: StudyStep, output: Output) -> None:
    if output.use == "pooled" and (finer := step.select.labels.keys() - {"sub", "ses", "task"}):
        raise InputError(
            f"'{source.name}.{output.field}' pools a participant's runs, so it cannot be selected by {listing(finer)}; "
            f"put that select under [analysis.{source.name}]."
        )
    while need.replayed and source is not TIMESERIES:
        if source.saved:
            raise InputError(f"'{source.name}' applies a saved model, which cannot be fitted again; name its input.")
        step.replays.insert(0, source)
        _, source, output = source.sources[0]
    step.sources.append((need, source, output))
