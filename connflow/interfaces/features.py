"""The feature table, and the inputs of everything that reads one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from connflow.errors import InputError
from connflow.interfaces.base import InputSpec, Interface, OutputSpec, Results, input_file, output_file, traits
from connflow.io.arrays import load_array
from connflow.io.covariates import read_covariates
from connflow.labeled import LabeledArray
from connflow.methods.features import feature_table


def run_list(remark: str = "", **options: Any) -> Any:
    desc = f"For each file: participant_id, and any of session, task and run. {remark}".strip()
    return traits.List(traits.Dict(traits.Str, traits.Str), hash_files=False, desc=desc, **options)


def run_table(runs: Iterable[Mapping[str, str]]) -> pd.DataFrame:
    table = pd.DataFrame([dict(run) for run in runs])
    if "participant_id" in table:
        table["participant_id"] = "sub-" + table["participant_id"].str.removeprefix("sub-")
    return table


class _BuildFeatureTableInputSpec(InputSpec):
    results = traits.List(input_file(), mandatory=True, desc="One result per run.")
    runs = run_list(mandatory=True)


class _BuildFeatureTableOutputSpec(OutputSpec):
    features = output_file("Runs x features.")


class BuildFeatureTable(Interface):
    """Flatten per-run results into one table, aligned by label."""

    input_spec = _BuildFeatureTableInputSpec
    output_spec = _BuildFeatureTableOutputSpec

    def _compute(self, folder: Path) -> Results:
        return {"features": feature_table(map(load_array, self.inputs.results), run_table(self.inputs.runs))}


class GroupInputSpec(InputSpec):
    features = input_file("From BuildFeatureTable, or a table of participant_id and numbers.", mandatory=True)
    covariates = input_file("Table with participant_id, such as participants.tsv.", mandatory=True)


def load_group(inputs: GroupInputSpec) -> tuple[LabeledArray, pd.DataFrame]:
    features = load_array(inputs.features)
    if features.axes != ("run", "feature"):
        raise InputError(f"{inputs.features} is not a feature table: it needs a participant_id column.")
    return features, read_covariates(Path(inputs.covariates))
