"""The record that each step leaves in the output folder: how it ended, from what, and in which files.

A record says "failed" while its files change, and "ok" only after them, so a file that no record
vouches for is never taken for a result.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from connflow.errors import InputError
from connflow.io.arrays import FORMAT_VERSION, check_format, load_array
from connflow.io.checksums import checksum_of, file_checksum
from connflow.io.files import beside, holds, json_bytes, read_json, write_bytes
from connflow.labeled import LabeledArray

Status = Literal["ok", "excluded", "failed"]
_OUTDATED = ".outdated"
_UNFINISHED = "Writing its files was interrupted; run the same command again."
#: What records of connflow 0.2 and before lack.
_ADDED: dict[str, Any] = {"Checksums": {}, "Sources": {}}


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
    checksums: dict[str, str] = field(default_factory=dict)
    """Of each file and sidecar."""
    sources: dict[str, str] = field(default_factory=dict)
    """The checksum of each source, by URI."""

    def load(self, root: Path, output: str | None = None) -> list[LabeledArray]:
        """The arrays of one output, by default the main one."""
        names = self.files.get(output, []) if output else next(iter(self.files.values()))
        return [load_array(root / name) for name in names]

    def all_files(self) -> list[str]:
        return [name for names in self.files.values() for name in names]

    def with_sidecars(self) -> list[str]:
        return [file for name in self.all_files() for file in with_sidecar(name)]

    def faults(self, root: Path) -> dict[str, str]:
        """For each file that is not as it was published, how it differs."""
        names = self.with_sidecars()
        faults = {name: "is missing" for name in names if not (root / name).is_file()}
        if self.checksums:
            present = (name for name in names if name not in faults)
            return faults | {n: "was altered" for n in present if file_checksum(root / n) != self.checksums.get(n)}
        if names and not faults and digest_of((root / name).read_bytes() for name in names) != self.digest:
            return {names[0]: "was altered, or a file beside it was"}
        return faults

    def damage(self, root: Path) -> str | None:
        """The first fault in words, or None."""
        return next((f"{Path(name).name} {fault}" for name, fault in self.faults(root).items()), None)


def with_sidecar(name: str) -> tuple[str, str]:
    """Both are sources of what reads the result: networks and quality measures are in the sidecar alone."""
    return name, str(beside(Path(name), ".json"))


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
        content = _ADDED | read_json(path)
    except InputError:
        return None
    check_format(path, content)
    if any(_key(spec.name) not in content for spec in fields(Record)) or None in content.values():
        return None
    record = Record(**{spec.name: content[_key(spec.name)] for spec in fields(Record)})
    inside = all(not Path(name).is_absolute() and ".." not in Path(name).parts for name in record.all_files())
    return record if inside else None


def withdraw(path: Path) -> None:
    """Give a file the ending ``.outdated``: it no longer looks like a result, yet nothing is lost."""
    if path.exists():
        path.replace(path.with_name(path.name + _OUTDATED))


def write_result(path: Path, content: bytes) -> None:
    write_bytes(path, content, claimed=True)
    path.with_name(path.name + _OUTDATED).unlink(missing_ok=True)


def publish(root: Path, path: Path, record: Record, contents: Mapping[Path, bytes]) -> None:
    """Write a step's files and then its record, touching nothing that is already right.

    Files of the step's previous record that are not replaced are withdrawn.
    """
    record.digest = digest_of(contents.values())
    record.checksums = {str(file.relative_to(root)): checksum_of(content) for file, content in contents.items()}
    changed = {file: content for file, content in contents.items() if not holds(file, content)}
    previous = read_record(path)
    if changed or (previous and previous.files != record.files):
        old = previous.all_files() if previous else []
        everything = {"unfinished": list(dict.fromkeys(old + record.all_files()))}
        _write_record(path, replace(record, status="failed", reason=_UNFINISHED, files=everything, sources={}))
    for name in set(previous.with_sidecars() if previous else ()) - set(record.with_sidecars()):
        withdraw(root / name)
    for file, content in changed.items():
        write_result(file, content)
    _write_record(path, record)


def _write_record(path: Path, record: Record) -> None:
    content = {"FormatVersion": FORMAT_VERSION} | {_key(key): value for key, value in vars(record).items()}
    write_bytes(path, json_bytes(content), claimed=True)
