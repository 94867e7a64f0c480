"""The sinks, and the reports: the only interfaces that know of an output folder."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from connflow.interfaces.base import (
    InputSpec,
    Interface,
    OutputSpec,
    Results,
    input_file,
    input_files,
    output_file,
    traits,
)
from connflow.io.arrays import encode_array, load_array
from connflow.io.bids import as_label
from connflow.io.checksums import file_checksum
from connflow.io.provenance import OUTPUT, origin
from connflow.io.records import Record, publish, read_record, write_result
from connflow.labeled import LabeledArray

_FACTS = (
    "Quality", "Notes", "Summary", "MissingRegions", "AtlasChecksum", "CompCorSource", "Alpha", "Density", "DualityGap",
    "Converged",
)  # fmt: skip


#: By URI: the checksum, or the file to take it from, or None if another node will tell it.
Sources = Mapping[str, str | Path | None]


@dataclasses.dataclass(frozen=True)
class Destination:
    """Where one task's results go, and what is known of them in advance."""

    targets: list[tuple[str, str]]
    """Each output, main one first, and its path in the folder; {} marks the place of further entities."""
    record: Record
    record_path: str
    parameters: dict[str, Any]
    sources: Sources

    def publish(self, root: Path, files: list[list[str]], told: Mapping[str, str]) -> Record:
        """`files` are those of each output, and `told` the checksums from other nodes."""
        record = dataclasses.replace(self.record, files={})
        results = [[load_array(path, allow_excluded=True) for path in paths] for paths in files]
        main = results[0][0].metadata
        record.facts = {key: main[key] for key in _FACTS if key in main}
        contents: dict[Path, bytes] = {}
        if "Excluded" in main:
            record.status, record.reason, results = "excluded", main["Excluded"], []
        # A source that was itself excluded has no file, and neither has the design of a run without confounds.
        present = {uri: source for uri, source in self.sources.items() if source or uri in told}
        record.sources = checksums(present, told)
        provenance = origin(self.parameters, record.sources)
        for (output, template), arrays in zip(self.targets, results, strict=False):
            for array in arrays:
                name = _free_name(template, array, record.all_files())
                record.files.setdefault(output, []).append(name)
                contents |= encode_array(dataclasses.replace(array, metadata=array.metadata | provenance), root / name)
        publish(root, root / self.record_path, record, contents)
        return record


def checksums(sources: Sources, told: Mapping[str, str]) -> dict[str, str]:
    return {
        uri: file_checksum(source) if isinstance(source, Path) else source or told[uri]
        for uri, source in sources.items()
    }


class _SinkInputSpec(InputSpec):
    root = traits.Str(mandatory=True, hash_files=False, desc="The output folder.")


#: Pickling drops traits that are added to an instance, so the sink has numbered slots instead.
SLOTS = [f"result{number}" for number in range(16)]
CHECKSUM_SLOTS = [f"checksums{number}" for number in range(4)]
for _slot in SLOTS:
    _SinkInputSpec.add_class_trait(_slot, input_files("One output's files."))
for _slot in CHECKSUM_SLOTS:
    _SinkInputSpec.add_class_trait(_slot, traits.Any(hash_files=False, desc="Checksums of sources, by URI."))


class _FilesOutputSpec(OutputSpec):
    files = traits.List(output_file(), desc="What was published.")


class _SinkOutputSpec(_FilesOutputSpec):
    checksums = traits.Any(desc="Of what was published, by URI.")


class _Sink(Interface):
    output_spec = _SinkOutputSpec

    def _publish(self, shares: Iterable[tuple[Destination, list[list[str]]]]) -> Results:
        root = Path(self.inputs.root)
        told = {uri: checksum for slot in CHECKSUM_SLOTS for uri, checksum in self._value(slot, {}).items()}
        self._results = {"files": [], "checksums": {}}
        for destination, files in shares:
            record = destination.publish(root, files, told)
            self._results["files"] += [str(root / name) for name in (*record.checksums, destination.record_path)]
            self._results["checksums"] |= {OUTPUT + name: checksum for name, checksum in record.checksums.items()}
        return {}


class _PublishInputSpec(_SinkInputSpec):
    destination = traits.Instance(Destination, mandatory=True)


class Publish(_Sink):
    """Give a step's results their BIDS names and sidecars, and record how the step ended."""

    input_spec = _PublishInputSpec

    def _compute(self, folder: Path) -> Results:
        return self._publish([(self.inputs.destination, [self._value(slot, []) for slot in SLOTS])])


class _PublishEachInputSpec(_SinkInputSpec):
    destinations = traits.List(traits.Instance(Destination), mandatory=True, desc="One for each file.")


class PublishEach(_Sink):
    """The per-run results of a joint fit. A node for each would read the whole list again."""

    input_spec = _PublishEachInputSpec

    def _compute(self, folder: Path) -> Results:
        outputs = [files for slot in SLOTS if (files := self._value(slot))]
        shares = zip(self.inputs.destinations, *outputs, strict=True)
        return self._publish((destination, [[file] for file in files]) for destination, *files in shares)


def _free_name(template: str, array: LabeledArray, taken: list[str]) -> str:
    """Levels such as UM_1 and UM1 make the same label; the later one is numbered."""
    group = array.metadata.get("Group", {})
    entities = "".join(f"_{as_label(key) or 'group'}-{as_label(level) or 'x'}" for key, level in group.items())
    names = (template.replace("{}", entities + (f"_split-{at + 1}" if at else "")) for at in range(len(taken) + 1))
    return next(name for name in names if name.casefold() not in map(str.casefold, taken))


class _WriteReportInputSpec(InputSpec):
    root = traits.Str(mandatory=True, hash_files=False, desc="The output folder.")
    participant = traits.Str(desc="Whose report, as sub-01. Without it, the group's.")
    records = traits.List(input_file(), mandatory=True, desc="The records of the steps to show, in order.")
    quality = traits.List(input_file(), desc="For the group: the runs table of each variant.")
    links = traits.List(traits.Str, desc="For the group: the participants who have a page.")


class WriteReport(Interface):
    """A self-contained HTML page, from published results alone."""

    input_spec = _WriteReportInputSpec
    output_spec = _FilesOutputSpec

    def _compute(self, folder: Path) -> Results:
        from connflow.reports.pages import group_page, participant_page

        root, participant = Path(self.inputs.root), self._value("participant")
        records = [record for path in self.inputs.records if (record := read_record(Path(path)))]
        if participant:
            page = participant_page(root, participant, records)
        else:
            page = group_page(
                root, [Path(path) for path in self._value("quality", [])], records, self._value("links", [])
            )
        path = root / f"{participant or 'report'}.html"
        write_result(path, page.encode())
        self._results["files"] = [str(path)]
        return {}
