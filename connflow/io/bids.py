"""BIDS names, and `Run`: what is known of one run before any of it is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from connflow.errors import InputError, suggest
from connflow.io.files import stem_of
from connflow.labeled import RUN_COLUMNS

_LONGEST_LABEL = 48


def entities_of(path: Path) -> dict[str, str]:
    """The ``key-value`` pairs in a file's name."""
    return dict(part.split("-", 1) for part in stem_of(path).split("_") if "-" in part)


def join_entities(entities: Mapping[str, str]) -> str:
    return "_".join(f"{key}-{value}" for key, value in entities.items() if value)


def as_label(text: str) -> str:
    """The letters and digits of `text`: what can stand in a file name."""
    return re.sub(r"[^A-Za-z0-9]", "", text)[:_LONGEST_LABEL]


def entity_label(entity: str, text: str) -> str:
    """The label in ``sub-01``, ``01`` or ``CTL_01``. Separators are dropped, as BIDS has none in labels."""
    label = re.sub(rf"^{entity}[-_]", "", text.strip(), flags=re.IGNORECASE)
    label = re.sub(r"[-_. ]", "", re.sub(r"^(\d+)[.,]0+$", r"\1", label))
    if not re.fullmatch(rf"[A-Za-z0-9+]{{1,{_LONGEST_LABEL}}}", label):
        raise InputError(
            f"'{text}' cannot be a {RUN_COLUMNS[entity]} in a file name; "
            f"use up to {_LONGEST_LABEL} unaccented letters and digits."
        )
    return label


def loosely(label: str) -> str:
    """A label without what spreadsheets and typists change: letter case and leading zeros."""
    return re.sub(r"^(sub-)?0*(?=.)", "", label.casefold())


def table_row(entities: Mapping[str, str]) -> dict[str, str]:
    """Entities under the names they have in tables."""
    return {RUN_COLUMNS[key]: f"sub-{value}" if key == "sub" else value for key, value in entities.items()}


@dataclass
class Run:
    """One series and the files that go with it."""

    entities: dict[str, str]
    files: dict[str, Path] = field(default_factory=dict)
    """By role: bold or timeseries, and any of mask, confounds, wm_mask, csf_mask."""
    repetition_time: float | None = None
    space: str | None = None
    band: tuple[float | None, float | None] = (None, None)
    """The high-pass and low-pass cut-offs of a filter that was applied elsewhere."""
    problems: list[str] = field(default_factory=list)
    """Why this run cannot be processed."""
    absent: list[str] = field(default_factory=list)
    """At the group level: the roles of files that its results were made from, and that are not here."""
    events: Path | None = None
    """Apart from `files`, since only some analyses depend on it."""

    @property
    def name(self) -> str:
        return join_entities(self.entities)

    @property
    def subject(self) -> str:
        return self.entities["sub"]


@dataclass(frozen=True)
class Selection:
    """Accepted labels by entity. None stands for an absent entity, and ``*`` for any label."""

    labels: Mapping[str, list[str | None]] = field(default_factory=dict)

    def accepts(self, entities: Mapping[str, str]) -> bool:
        return all(
            any(_matches(key, wanted, entities.get(key)) for wanted in options) for key, options in self.labels.items()
        )

    def among(self, *keys: str) -> "Selection":
        return Selection({key: labels for key, labels in self.labels.items() if key in keys})


def _matches(key: str, wanted: str | None, found: str | None) -> bool:
    if wanted is None or found is None:
        return wanted is found
    numbered = key in ("run", "res", "echo")
    return wanted in ("*", found) or (numbered and loosely(wanted) == loosely(found))


_ENTITY_NAMES = {column: key for key, column in RUN_COLUMNS.items()} | {
    "subject": "sub",
    "acquisition": "acq",
    "ceagent": "ce",
    "reconstruction": "rec",
    "direction": "dir",
    "resolution": "res",
    **{key: key for key in (*RUN_COLUMNS, "res", "cohort", "space")},
}


def selection_of(filters: Mapping[str, object]) -> Selection:
    """A selection from names as PyBIDS or connflow's tables spell them, each with one label or a list."""
    labels: dict[str, list[str | None]] = {}
    for name, wanted in filters.items():
        if name not in _ENTITY_NAMES:
            raise InputError(f"Runs cannot be selected by '{name}'. {suggest(name, _ENTITY_NAMES)}")
        key = _ENTITY_NAMES[name]
        options = wanted if isinstance(wanted, list) else [wanted]
        labels[key] = [
            option if option in (None, "*") else entity_label(key, str(option)) if key in RUN_COLUMNS else str(option)
            for option in options
        ]
    return Selection(labels)
