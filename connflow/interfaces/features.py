"""The feature table, and the inputs of everything that reads one."""

from pathlib import Path

import pandas as pd

from connflow.errors import InputError
from connflow.interfaces.base import InputSpec, Interface, OutputSpec, Results, input_file, output_file, traits
from connflow.io.arrays import load_array
from connflow.io.covariates import read_covariates
from connflow.labeled import LabeledArray
from connflow.methods.features import feature_table


class _BuildFeatureTableInputSpec(InputSpec):
    results = traits.List(input_file(), mandatory=True, desc="One result per run.")
    runs = traits.List(
        traits.Dict(traits.Str, traits.Str),
        mandatory=True,
        hash_files=False,
        desc="For each result: participant_id, and any of session, task and run.",
    )


class _BuildFeatureTableOutputSpec(OutputSpec):
    features = output_file("Runs x features.")


class BuildFeatureTable(Interface):
    """Flatten per-run results into one table, aligned by label."""

    input_spec = _BuildFeatureTableInputSpec
    output_spec = _BuildFeatureTableOutputSpec

    def _compute(self, folder: Path) -> Results:
        runs = pd.DataFrame([dict(run) for run in self.inputs.runs])
        if "participant_id" in runs:
            runs["participant_id"] = "sub-" + runs["participant_id"].str.removeprefix("sub-")
        return {"features": feature_table(map(load_array, self.inputs.results), runs)}


class GroupInputSpec(InputSpec):
    features = input_file("From BuildFeatureTable, or a table of participant_id and numbers.", mandatory=True)
    covariates = input_file("Table with participant_id, such as participants.tsv.", mandatory=True)


def load_group(inputs: GroupInputSpec) -> tuple[LabeledArray, pd.DataFrame]:
    features = load_array(inputs.features)
    if features.axes != ("run", "feature"):
        raise InputError(f"{inputs.features} is not a feature table: it needs a participant_id column.")
    return features, read_covariates(Path(inputs.covariates))
