"""Checking an output folder against what its records say was published, and from what."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from connflow.errors import InputError, Problems, listing
from connflow.io.bids import Run, join_entities
from connflow.io.checksums import file_checksum
from connflow.io.files import beside, read_json
from connflow.io.fmriprep import find_root, has_series
from connflow.io.manifest import read_manifest
from connflow.io.prov_record import Logged, path_of, read_prov
from connflow.io.provenance import INPUT, OUTPUT, input_uri, locations
from connflow.io.records import Record, read_record
from connflow.methods.threads import in_threads
from connflow.study.recipes import listing_recipe, why_stale
from connflow.study.steps import TIMESERIES

_MISSING = "is missing"


@dataclass
class Verdict:
    faults: dict[str, str] = field(default_factory=dict)
    """By file, relative to the output folder."""
    n_results: int = 0
    n_sources: int = 0
    n_without_checksums: int = 0
    """Results of connflow 0.2 and before, whose sources cannot be checked."""
    n_missing_sources: int = 0


def verify_output(output: Path, source: Path | None, *, check_input: bool, n_threads: int) -> Verdict:
    """`source` is where the input is now, if it has moved."""
    output, verdict = output.resolve(), Verdict()
    paths = sorted(path for owner in ("sub-*", "group") for path in output.glob(f"{owner}/log/*_status.json"))
    logs = sorted(output.glob("log/*/prov.json"))
    if not paths and not logs:
        raise InputError(f"{output} holds no results of connflow; give the OUTPUT folder of a study.")
    records: dict[str, Record] = {}
    for path in paths:
        if record := read_record(path):
            records[str(path.relative_to(output))] = record
        else:
            verdict.faults[str(path.relative_to(output))] = "is a record that cannot be read"
    made_by, latest = _check_logs(output, logs, records, verdict), _linked_input(output, verdict)
    if source and not source.exists():
        raise InputError(f"The input {source} does not exist; check the path.")
    moved = source and (find_root(source) if source.is_dir() and has_series(source) else source).resolve()
    moved = moved.parent if moved and moved.is_file() else moved

    def places(path: str, uri: str) -> list[Path]:
        # What lay outside the input folder may have moved with it, or stayed.
        earlier = [] if moved and not uri.startswith(f"{INPUT}..") else [*(log.input for log in made_by[path]), *latest]
        return locations(uri, output, [moved, *earlier] if moved else earlier)

    finished = {path: record for path, record in records.items() if record.status == "ok"}
    done = list(finished.values())
    for faults in in_threads(lambda record: record.faults(output), done, n_threads):
        verdict.faults.update(faults)
    verdict.n_results = sum(len(record.all_files()) for record in done)
    verdict.n_without_checksums = sum(len(record.all_files()) for record in done if not record.checksums)
    _check_unvouched(output, done, verdict)
    for record in (record for record in records.values() if record.status != "ok"):
        verdict.faults.update(dict.fromkeys(record.all_files(), "was left unfinished"))
    _check_sources(finished, places, check_input, verdict, n_threads)
    if check_input:
        _check_manifests(finished, made_by, moved, verdict)
    _pass_on(done, verdict)
    verdict.faults = dict(sorted(verdict.faults.items()))
    return verdict


def _check_logs(
    output: Path, logs: list[Path], records: dict[str, Record], verdict: Verdict
) -> dict[str, list[Logged]]:
    """Only the logs know of a result that went together with its record. Returns each record's logs, latest first."""
    made_by: dict[str, list[Logged]] = defaultdict(list)
    for path in sorted(logs, key=lambda log: -log.stat().st_mtime_ns):
        folder = path.parent.relative_to(output)
        try:
            log = read_prov(path)
        except InputError:
            verdict.faults[f"{folder}/{path.name}"] = "cannot be read"
            continue
        if (found := _checksum_or_fault(path.with_name("study.toml"))) != log.study_checksum:
            verdict.faults[f"{folder}/study.toml"] = "was altered" if found.startswith("sha256:") else found
        for record in set(log.results.values()):
            made_by[record].append(log)
        for name, record in log.results.items():
            if record not in records and not (output / name).exists():
                verdict.faults[name] = f"is missing, and so is its record (listed in {folder})"
    return made_by


def _linked_input(output: Path, verdict: Verdict) -> list[Path]:
    """Where the input was for the latest command, which may have been stopped before it wrote its log."""
    path = output / "dataset_description.json"
    try:
        return [path_of(uri) for name, uri in read_json(path).get("DatasetLinks", {}).items() if name == "input"]
    except InputError:
        verdict.faults[path.name] = "cannot be read" if path.exists() else _MISSING
        return []


def _check_manifests(
    records: dict[str, Record], made_by: dict[str, list[Logged]], moved: Path | None, verdict: Verdict
) -> None:
    """The source of a run's signals is its own row of the manifest, not the whole file."""

    @cache
    def rows(manifest: Path) -> dict[str, Run]:
        try:
            return {run.name: run for run in read_manifest(manifest, Problems())[0]}
        except InputError:
            return {}

    for path, record in records.items():
        if record.step != TIMESERIES.name or not made_by[path] or not (log := made_by[path][0]).manifest:
            continue
        manifest = (moved or log.input) / str(log.manifest)
        if (run := rows(manifest).get(join_entities(record.entities))) is None:
            continue
        uris = (input_uri(file, manifest.parent) for file in run.files.values())
        # The names of files outside the input folder change when it moves.
        others = [uri for uri in uris if uri not in record.sources and not (moved and uri.startswith(f"{INPUT}.."))]
        if others or why_stale(record, listing_recipe(run)):
            for name in record.all_files():
                verdict.faults.setdefault(name, f"its row of {manifest} has changed")


def _check_unvouched(output: Path, done: list[Record], verdict: Verdict) -> None:
    """Files that connflow wrote, and that no record of a finished step lists."""
    vouched = {name for record in done for name in record.all_files()}
    for owner in (*output.glob("sub-*/"), output / "group"):
        for folder, _, files in os.walk(owner):
            for path in (Path(folder, file) for file in files if not file.endswith((".json", ".outdated"))):
                name, sidecar = str(path.relative_to(output)), beside(path, ".json")
                if name not in vouched and sidecar.is_file() and b'"Name": "connflow"' in sidecar.read_bytes():
                    verdict.faults[name] = "has no record that vouches for it"


def _check_sources(
    records: dict[str, Record],
    places: Callable[[str, str], list[Path]],
    check_input: bool,
    verdict: Verdict,
    n_threads: int,
) -> None:
    # Published files that are as their records say need not be read again.
    sound = {
        (OUTPUT + name, checksum)
        for record in records.values()
        for name, checksum in record.checksums.items()
        if name not in verdict.faults
    }
    uses = []
    for path, record in records.items():
        for uri, expected in record.sources.items():
            if (uri, expected) not in sound and (check_input or uri.startswith(OUTPUT)):
                options = places(path, uri) or [Path(uri)]
                uses.append((record, uri, next(filter(Path.is_file, options), options[0])))
    files = list({file for _, _, file in uses})
    found = dict(zip(files, in_threads(_checksum_or_fault, files, n_threads), strict=True))
    supplied = {file for _, uri, file in uses if not uri.startswith(OUTPUT)}
    verdict.n_sources, verdict.n_missing_sources = len(supplied), sum(found[file] == _MISSING for file in supplied)
    faults = defaultdict(list)
    for record, uri, file in uses:
        if found[file] != record.sources[uri]:
            how = "has changed" if found[file].startswith("sha256:") else found[file]
            for name in record.all_files():
                faults[name].append(f"{uri.removeprefix(OUTPUT) if uri.startswith(OUTPUT) else file} {how}")
    for name, texts in faults.items():
        verdict.faults.setdefault(name, f"its source {listing(texts, 3)}")


def _checksum_or_fault(path: Path) -> str:
    try:
        return file_checksum(path)
    except InputError:
        return "cannot be read" if path.exists() else _MISSING


def _pass_on(done: list[Record], verdict: Verdict) -> None:
    """What was made from a result that is no longer right is not right either."""
    made_from = defaultdict(list)
    for record in done:
        for uri in record.sources:
            made_from[uri].append(record.all_files())
    suspects = list(verdict.faults)
    for suspect in suspects:
        for names in made_from[OUTPUT + suspect]:
            for name in (name for name in names if name not in verdict.faults):
                verdict.faults[name] = f"rests on {suspect}"
                suspects.append(name)
