"""A task is one step on one run, participant or group, in one variant. It knows the names of its files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from connflow import __version__
from connflow.interfaces.hashing import package_digest
from connflow.io.bids import join_entities
from connflow.io.records import Record, Status
from connflow.study.steps import REGIONS, TIMESERIES, StudyStep
from connflow.workflows.analysis import Output

#: Results whose names XCP-D has settled; the rest have ``stat-<analysis>``.
_STATS = {"timeseries": "mean", "raw": "mean", "design": "", "coverage": "coverage", "overlay": ""}


class Variant(NamedTuple):
    """One atlas (none for supplied signals) with one strategy, by their labels in file names."""

    atlas: str
    desc: str

    @property
    def name(self) -> str:
        return join_entities(self._asdict())


@dataclass(frozen=True, eq=False)
class Task:
    step: StudyStep
    variant: Variant
    entities: dict[str, str]
    """Of the run or the participant; empty for the group."""
    recipe: dict[str, Any]

    @cached_property
    def unit(self) -> str:
        return join_entities(self.entities)

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.unit, self.variant.name, f"step-{self.step.name}"]))

    @property
    def owner(self) -> str:
        """``sub-01``, or ``group``."""
        return f"sub-{self.entities['sub']}" if self.entities else "group"

    @property
    def record_path(self) -> str:
        return f"{self.owner}/log/{self.name}_status.json"

    @property
    def saved_model(self) -> Path | None:
        """The file of an earlier study that this task applies. In a folder, it is named as this task's would be."""
        if (saved := self.step.saved) and saved.is_dir():
            return saved / Path(self.file(self.step.gives[0])).name
        return saved

    def target(self, output: Output) -> str:
        """The output's path in the output folder, with ``{}`` where a result may add entities."""
        ending = output.ending.format(name=self.step.about or self.step.name)
        if not self.entities:
            return f"group/{self.step.folder}/{self.variant.name}{{}}_{ending}"
        stat = _STATS[output.field] if self.step in (REGIONS, TIMESERIES) else self.step.name
        folders = [f"{key}-{self.entities[key]}" for key in ("sub", "ses") if key in self.entities]
        name = join_entities(self.entities | {"atlas": self.variant.atlas, "stat": stat, "desc": self.variant.desc})
        if self.step.level == "run":
            folders.append("func")
        return "/".join([*folders, f"{name}{{}}_{ending}"])

    def file(self, output: Output) -> str:
        """The path of an output that adds no entities."""
        return self.target(output).replace("{}", "")

    def record(self, status: Status = "ok", reason: str = "", methods: str = "") -> Record:
        return Record(
            self.step.name,
            self.step.gives[0].kind,
            self.entities,
            self.variant._asdict(),
            status,
            reason,
            self.recipe,
            methods.strip(),
            code=current_code(),
            about=self.step.about or "",
        )


def current_code() -> str:
    return f"{__version__} ({package_digest()[:8]})"
