"""Who is a control and who is a case, worked out from the covariates alone."""

import numpy as np
import pandas as pd

from connflow.errors import InputError, listing, suggest
from connflow.labeled import Array
from connflow.methods.formulas import find_columns, level_name, match_name
from connflow.methods.group_summaries import level_names

#: Participants by their IDs, or by the levels that their covariates must have.
People = list[str] | dict[str, str | list[str]]


def choose(runs: pd.DataFrame, wanted: People, key: str) -> tuple[Array, list[str]]:
    """Which runs belong to these people, and remarks on labels that match nobody. `key` is for messages."""
    rules = wanted if isinstance(wanted, dict) else {"participant_id": wanted}
    if not rules or not all(labels != [] for labels in rules.values()):
        raise InputError(f'{key}: this is empty; write it as {{group = "control"}} or as a list of participants.')
    chosen, notes = np.ones(len(runs), bool), []
    for name, column in find_columns(rules, runs).items():
        values = level_names(runs[column])
        labels = [level_name(label) for label in np.atleast_1d(np.array(rules[name], object))]
        if column == "participant_id":
            values, labels = values.str.removeprefix("sub-"), [label.removeprefix("sub-") for label in labels]
        levels = list(values.dropna().unique())
        found = {label: match_name(label, levels) for label in labels}
        unknown = [label for label, level in found.items() if level is None]
        if len(unknown) == len(found):
            hint = "" if isinstance(wanted, dict) else ' To choose by a covariate, write {group = "control"}.'
            raise InputError(f"{key}: no run has {column} '{unknown[0]}'. {suggest(unknown[0], levels)}{hint}")
        if unknown:
            notes.append(f"{key}: no usable run has {column} {listing(unknown, 100)}.")
        chosen &= values.isin([level for level in found.values() if level is not None]).to_numpy()
    per_person = pd.Series(chosen).groupby(runs["participant_id"].to_numpy()).nunique()
    if (per_person > 1).any():
        raise InputError(
            f"{key}: this matches only some runs of {listing(per_person.index[per_person > 1])}; choose whole "
            "participants here, and their runs with select."
        )
    return chosen, notes
