"""A command's W3C PROV record, as PROV-JSON: each step is an activity that used sources and generated files."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from connflow.errors import InputError
from connflow.io.arrays import FORMAT_VERSION
from connflow.io.checksums import file_checksum
from connflow.io.files import read_json
from connflow.io.provenance import INPUT, OUTPUT, TEMPLATEFLOW, main_sources, software_versions
from connflow.io.records import Record

_NAMESPACES = {"output": OUTPUT, "input": INPUT, "templateflow": TEMPLATEFLOW}
_RECORD, _INPUT, _MANIFEST = "connflow:record", "connflow:input", "connflow:manifest"


def _identifier(uri: str) -> str:
    prefix, start = next(pair for pair in _NAMESPACES.items() if uri.startswith(pair[1]))
    return f"{prefix}:{quote(uri.removeprefix(start), errors='surrogateescape')}"


def prov_json(output: Path, source: Path, manifest: str | None, study: Path, records: Mapping[str, Record]) -> bytes:
    """`records` are keyed by their paths. Times are those of their files, so a repeat gives the same document."""
    from prov.model import PROV, ProvDocument

    document = ProvDocument(namespaces=_NAMESPACES | {"connflow": "urn:connflow:"})
    versions = {f"connflow:{name}": version for name, version in software_versions().items()}
    agent = document.agent("connflow:software", {"prov:type": PROV["SoftwareAgent"]} | versions)
    about = {"prov:type": PROV["Plan"], "connflow:checksum": file_checksum(study), _INPUT: source.as_uri()}
    plan = document.entity(
        _identifier(f"{OUTPUT}{study.relative_to(output)}"),
        about | {_MANIFEST: manifest, "connflow:formatVersion": FORMAT_VERSION},
    )
    entities: dict[str, Any] = {}
    for path, record in records.items():
        for name in record.all_files():
            about = {"connflow:checksum": record.checksums.get(name), _RECORD: path}
            entities[OUTPUT + name] = document.entity(_identifier(OUTPUT + name), about)
    for path, record in records.items():
        ended = datetime.fromtimestamp(int((output / path).stat().st_mtime), UTC)
        about = {"prov:label": record.step, "connflow:status": record.status, "connflow:reason": record.reason or None}
        step = document.activity(_identifier(OUTPUT + path), endTime=ended, other_attributes=about)
        document.association(step, agent, plan)
        for uri in main_sources(record.sources):
            if uri not in entities:
                entities[uri] = document.entity(_identifier(uri), {"connflow:checksum": record.sources[uri]})
            document.usage(step, entities[uri])
        for name in record.all_files():
            document.generation(entities[OUTPUT + name], step)
    return document.serialize(format="json").encode()


class Logged(NamedTuple):
    """What a PROV record says of its command."""

    results: dict[str, str]
    """Those that it published, each with its record's path."""
    input: Path
    manifest: str | None
    """Its name, in the input folder."""
    study_checksum: str


def read_prov(path: Path) -> Logged:
    entities = read_json(path).get("entity", {})
    results = {unquote(name.partition(":")[2]): about[_RECORD] for name, about in entities.items() if _RECORD in about}
    for plan in (about for about in entities.values() if _INPUT in about):
        return Logged(results, path_of(plan[_INPUT]), plan.get(_MANIFEST), plan["connflow:checksum"])
    raise InputError(f"{path} is not connflow's PROV record.")


def path_of(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))
