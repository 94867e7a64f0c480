"""What a catalogue entry says of an analysis. Keys, saving, figures and reference docs follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from connflow.parameters import Method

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
    """The kinds of output it accepts, the preferred first; none means any per-run or per-participant result."""
    key: str = "input"
    """The study-file key that names the source."""
    as_table: bool = False
    """Receive the feature table instead of the list."""
    also: tuple[str, ...] = ()
    """Further outputs of the source, for the inputnode's fields of those names. A run need not have them."""
    replayed: bool = False
    """Receive the signals from which the source started, and repeat its analyses on them. The builder gets their
    methods, in order, after its own."""


@dataclass(frozen=True)
class Output:
    """A field of the builder's outputnode that is published."""

    field: str
    kind: str
    """What consumers ask for, and what picks the figure."""
    ending: str
    """The end of the file's name; ``{name}`` stands for the analysis's."""
    use: Literal["features", "summarised", "pooled", "none"] = "features"
    """Of a per-run output in group tests. A "summarised" one is also described by group. A "pooled" one is shared by
    a participant's runs in a session and task. "none" has no features that runs could be compared on."""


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
    events: bool = False
    """Whether the inputnode's `events` takes the run's table of events."""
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
