"""A command's W3C PROV record, as PROV-JSON: each step is an activity that used sources and generated files."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from connflow.io.arrays import FORMAT_VERSION
from connflow.io.checksums import file_checksum
from connflow.io.files import read_json
from connflow.io.provenance import INPUT, OUTPUT, TEMPLATEFLOW, software_versions
from connflow.io.records import Record

_NAMESPACES = {"output": OUTPUT, "input": INPUT, "templateflow": TEMPLATEFLOW}
_RECORD, _INPUT = "connflow:record", "connflow:input"


def _identifier(uri: str) -> str:
    prefix, start = next(pair for pair in _NAMESPACES.items() if uri.startswith(pair[1]))
    return f"{prefix}:{quote(uri.removeprefix(start), errors='surrogateescape')}"


def prov_json(output: Path, source: Path, study: Path, records: Mapping[str, Record]) -> bytes:
    """`records` are keyed by their paths. Times are those of their files, so a repeat gives the same document."""
    from prov.model import PROV, ProvDocument

    document = ProvDocument(namespaces=_NAMESPACES | {"connflow": "urn:connflow:"})
    versions = {f"connflow:{name}": version for name, version in software_versions().items()}
    agent = document.agent("connflow:software", {"prov:type": PROV["SoftwareAgent"]} | versions)
    about = {"prov:type": PROV["Plan"], "connflow:checksum": file_checksum(study), _INPUT: source.as_uri()}
    plan = document.entity(
        _identifier(f"{OUTPUT}{study.relative_to(output)}"), about | {"connflow:formatVersion": FORMAT_VERSION}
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
        for uri, checksum in record.sources.items():
            if uri not in entities:
                entities[uri] = document.entity(_identifier(uri), {"connflow:checksum": checksum})
            document.usage(step, entities[uri])
        for name in record.all_files():
            document.generation(entities[OUTPUT + name], step)
    return document.serialize(format="json").encode()


def read_prov(path: Path) -> tuple[dict[str, str], list[str]]:
    """The results that a command published, each with its record's path; and the URI of its input folder."""
    entities = read_json(path).get("entity", {})
    results = {unquote(name.partition(":")[2]): about[_RECORD] for name, about in entities.items() if _RECORD in about}
    return results, [about[_INPUT] for about in entities.values() if _INPUT in about]
