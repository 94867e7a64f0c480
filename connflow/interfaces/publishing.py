"""The one sink, and the reports: the only interfaces that know of an output folder."""

import dataclasses
from pathlib import Path

from connflow import __version__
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
from connflow.io.records import Record, publish, read_record, write_result
from connflow.labeled import LabeledArray

_FACTS = ("Quality", "Notes", "Summary", "MissingRegions", "AtlasChecksum", "CompCorSource")


class _PublishInputSpec(InputSpec):
    root = traits.Str(mandatory=True, hash_files=False, desc="The output folder.")
    targets = traits.List(
        traits.Tuple(traits.Str, traits.Str),
        mandatory=True,
        desc="Each output, main one first, and its path in the folder; {} marks the place of further entities.",
    )
    record = traits.Instance(Record, mandatory=True, hash_files=False, desc="What is known of the step in advance.")
    record_path = traits.Str(mandatory=True, desc="Relative to the folder.")
    provenance = traits.Dict(hash_files=False, desc="Added to every sidecar.")


#: Pickling drops traits that are added to an instance, so the sink has numbered slots instead.
SLOTS = [f"result{number}" for number in range(16)]
for _slot in SLOTS:
    _PublishInputSpec.add_class_trait(_slot, input_files("One output's files."))


class _FilesOutputSpec(OutputSpec):
    files = traits.List(output_file(), desc="What was published.")


class Publish(Interface):
    """Give a step's results their BIDS names and sidecars, and record how the step ended."""

    input_spec = _PublishInputSpec
    output_spec = _FilesOutputSpec

    def _compute(self, folder: Path) -> Results:
        root, record = Path(self.inputs.root), dataclasses.replace(self.inputs.record, files={})
        results = [[load_array(path, allow_excluded=True) for path in self._value(slot, [])] for slot in SLOTS]
        main = results[0][0].metadata
        record.facts = {key: main[key] for key in _FACTS if key in main}
        provenance = self._value("provenance", {}) | {"GeneratedBy": [{"Name": "connflow", "Version": __version__}]}
        contents: dict[Path, bytes] = {}
        if "Excluded" in main:
            record.status, record.reason, results = "excluded", main["Excluded"], []
        for (output, template), arrays in zip(self.inputs.targets, results, strict=False):
            for array in arrays:
                name = _free_name(template, array, record.all_files())
                record.files.setdefault(output, []).append(name)
                contents |= encode_array(dataclasses.replace(array, metadata=array.metadata | provenance), root / name)
        publish(root, root / self.inputs.record_path, record, contents)
        self._results["files"] = [str(path) for path in (*contents, root / self.inputs.record_path)]
        return {}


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
