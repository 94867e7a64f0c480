"""The record that each step leaves in the output folder: how it ended, from what, and in which files.

A record is written after its files, and withdrawn before they change, so a file that no record
vouches for is never taken for a result.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from connflow.errors import InputError
from connflow.io.arrays import FORMAT_VERSION, load_array
from connflow.io.files import beside, holds, json_bytes, read_json, write_bytes
from connflow.labeled import LabeledArray

Status = Literal["ok", "excluded", "failed"]
_OUTDATED = ".outdated"


@dataclass
class Record:
    step: str
    kind: str
    """Of the main output; it decides the figure."""
    entities: dict[str, str]
    """Of the run or participant; empty for the group."""
    variant: dict[str, str]
    """The atlas and desc labels."""
    status: Status = "ok"
    reason: str = ""
    recipe: dict[str, Any] = field(default_factory=dict)
    """Every setting and input that the result depends on."""
    methods: str = ""
    files: dict[str, list[str]] = field(default_factory=dict)
    """By output, relative to the output folder."""
    digest: str = ""
    """Of the files' content, so that whatever reads the record is redone when they change."""
    code: str = ""
    """The version of connflow that did the step, and a digest of its source."""
    about: str = ""
    """For a summary that connflow adds by itself: the analysis that it describes."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What tables and summaries need of the main output's metadata."""

    def load(self, root: Path, output: str | None = None) -> list[LabeledArray]:
        """The arrays of one output, by default the main one."""
        names = self.files.get(output, []) if output else next(iter(self.files.values()))
        return [load_array(root / name) for name in names]

    def all_files(self) -> list[str]:
        return [name for names in self.files.values() for name in names]

    def damage(self, root: Path) -> str | None:
        """How the files differ from what was published, or None if they do not."""
        paths = [path for name in self.all_files() for path in (root / name, beside(root / name, ".json"))]
        if missing := [path.name for path in paths if not path.is_file()]:
            return f"{missing[0]} is missing"
        if digest_of(map(Path.read_bytes, paths)) != self.digest:
            return f"{paths[0].name if paths else 'The result'}, or a file beside it, was altered"
        return None


def digest_of(contents: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()[:32]


def _key(name: str) -> str:
    return name.capitalize()


def read_record(path: Path) -> Record | None:
    """None if there is no record, or none that can be trusted."""
    try:
        content = read_json(path)
        record = Record(**{spec.name: content[_key(spec.name)] for spec in fields(Record)})
    except (InputError, KeyError):
        return None
    inside = all(not Path(name).is_absolute() and ".." not in Path(name).parts for name in record.all_files())
    return record if inside else None


def withdraw(path: Path) -> None:
    """Give a file the ending ``.outdated``: it no longer looks like a result, yet nothing is lost."""
    if path.exists():
        path.replace(path.with_name(path.name + _OUTDATED))


def write_result(path: Path, content: bytes) -> None:
    write_bytes(path, content)
    path.with_name(path.name + _OUTDATED).unlink(missing_ok=True)


def publish(root: Path, path: Path, record: Record, contents: Mapping[Path, bytes]) -> None:
    """Write a step's files and then its record, touching nothing that is already right.

    Files of the step's previous record that are not replaced are withdrawn.
    """
    record.digest = digest_of(contents.values())
    text = json_bytes({"FormatVersion": FORMAT_VERSION} | {_key(key): value for key, value in vars(record).items()})
    changed = {file: content for file, content in contents.items() if not holds(file, content)}
    previous = read_record(path)
    for name in set(previous.all_files() if previous else ()) - set(record.all_files()):
        for file in (root / name, beside(root / name, ".json")):
            withdraw(file)
    if changed:
        path.unlink(missing_ok=True)
    for file, content in changed.items():
        write_result(file, content)
    write_bytes(path, text)
