"""States against something outside the signals: task events, or a label for each volume."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Le, MinLen

from connflow.errors import InputError, listing, suggest
from connflow.labeled import Array, LabeledArray
from connflow.methods.dynamics.state_tables import state_names
from connflow.methods.formulas import level_name, match_name, spelling
from connflow.parameters import Method

UNLABELLED = "(none)"
RESPONSE_DELAY = 5.0
_MOST_LABELS = 50


class StateOccupancy(Method):
    """The share of time in each state under each label: a condition of the events, or a sleep stage of the volumes.

    A window has the labels that hold at its middle. The run's table comes from the manifest's `events` column, or
    from --events.
    """

    column: Annotated[list[str], MinLen(1)] | None = None
    """The column whose values are the labels; by default trial_type, or the only column of a table of volumes. With
    several columns, a row is labelled with the name of each in which it has a value, or a 1 among zeros."""
    delay: Annotated[float, Ge(-600), Le(600)] | Literal["auto"] = "auto"
    """Seconds by which the signals lag the labels. "auto" is 5 for events and 0 for labels of volumes."""

    def compute(self, sequence: LabeledArray, events: Any) -> LabeledArray:
        """Labels x states, with rows that sum to 1, from one run's `sequence` of `States`.

        `events` is a data frame with onset and duration in seconds; or anything else with a row for each volume.
        """
        self.check_parameters()
        if isinstance(events, str | PurePath):
            raise InputError("events: give the table itself, as pandas or connflow.io.read_events reads it.")
        about, table = sequence.metadata, pd.DataFrame(events).rename(columns=str)
        if "NumberOfStates" not in about:
            raise InputError("Expected the sequence of one run, as the method states gives it.")
        timed = "onset" in table
        seconds = about["RepetitionTime"]
        starts, ends = spans_of(table, round(about["RunDuration"] / seconds), seconds)
        if timed:  # or no window might see a brief event
            ends = np.fmax(ends, starts + about["WindowStep"])
        labels = self.labels(table)
        delay = (RESPONSE_DELAY if timed else 0.0) if self.delay == "auto" else float(self.delay)
        present = np.isfinite(sequence["state"])
        times, states = sequence["time"][present] - delay + 1e-6, sequence["state"][present].astype(int) - 1
        holds = {
            name: np.searchsorted(np.sort(starts[rows]), times) > np.searchsorted(np.sort(ends[rows]), times)
            for name, rows in labels.items()
        }
        holds[UNLABELLED] = ~np.any(list(holds.values()), axis=0)
        if not timed and not holds[UNLABELLED].any():
            del holds[UNLABELLED]
        counts = np.array([np.bincount(states[rows], minlength=about["NumberOfStates"]) for rows in holds.values()])
        totals = counts.sum(axis=1)
        notes = []
        if timed and np.median((ends - starts)[np.any(list(labels.values()), axis=0)]) < about["WindowLength"] / 2:
            notes.append("Most events are under half a window long, so each window mixes several of them.")
        if (starts >= about["RunDuration"]).any():
            notes.append("Some events start after the run has ended.")
        metadata = sequence.inherited() | {
            "Delay": delay,
            "SecondsByLabel": dict(zip(holds, (totals * about["WindowStep"]).tolist(), strict=True)),
            "Fractions": (np.bincount(states, minlength=counts.shape[1]) / len(states)).tolist(),
            "Notes": notes,
        }
        names = {"label": pd.Index(list(holds)), "state": pd.Index(state_names(counts.shape[1]))}
        return LabeledArray(counts / np.where(totals > 0, totals, np.nan)[:, None], ("label", "state"), names, metadata)

    def labels(self, table: pd.DataFrame) -> dict[str, Array]:
        """The rows that have each label."""
        others = [name for name in table if name not in ("onset", "duration")]
        wanted = self.column or (others if len(others) == 1 and "onset" not in table else ["trial_type"])
        columns = {name: match_name(name, others) for name in wanted}
        for name in (name for name, found in columns.items() if found is None):
            raise InputError(
                f"There is no column '{name}'; name the labels with the key column. {suggest(name, others)}"
            )
        if len(columns) > 1:
            labels = {name: _marks(table[found]) for name, found in columns.items()}
        else:
            values = table[columns[wanted[0]]].map(level_name, na_action="ignore")
            if values.nunique() > _MOST_LABELS:
                raise InputError(f"The column '{wanted[0]}' has over {_MOST_LABELS} values; name one of categories.")
            labels = {name: (values == name).to_numpy(bool) for name in sorted(values.dropna().unique())}
        check_spellings(labels)
        if not np.any(list(labels.values())):
            raise InputError(f"No row has a value in {listing(wanted)}, so nothing is labelled.")
        return labels


def _marks(column: pd.Series) -> Array:
    """The rows that have a value; or, in a column of nothing but 0 and 1, those with a 1."""
    return (column == 1 if column.isin([0, 1]).all() else column.notna()).to_numpy()


def check_spellings(labels: Iterable[str]) -> None:
    """Wake and wake are likely one label, but A and a may be two."""
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(spelling(label), label)) != label:
            raise InputError(
                f"The labels '{other}' and '{label}' differ only in spelling; make them the same, or less alike."
            )


def excess(occupancy: LabeledArray) -> LabeledArray:
    """Less each state's share of the whole run. It is zero on average if states have nothing to do with labels."""
    return replace(occupancy, values=occupancy.values - occupancy.metadata["Fractions"])


def spans_of(table: pd.DataFrame, n_volumes: int, repetition_time: float) -> tuple[Array, Array]:
    """When each row starts and ends, in seconds."""
    if "onset" not in table:
        if len(table) != n_volumes:
            raise InputError(
                f"There are {len(table)} labels for {n_volumes} volumes. Give a header and a row for each volume, with "
                "n/a where it has no label; or events, with the columns onset and duration."
            )
        return repetition_time * np.arange(n_volumes), repetition_time * np.arange(1, n_volumes + 1)
    onsets, end = table["onset"].to_numpy(float), n_volumes * repetition_time
    if "duration" not in table or not np.isfinite(onsets).all() or (table["duration"] < 0).any():
        raise InputError("Every event needs an onset, and a duration of 0 or more, in seconds.")
    if np.mean(onsets >= end) > 0.5:
        raise InputError(
            f"The onsets run from {onsets.min():g} to {onsets.max():g} s, but the run lasts only {end:g} s. "
            "Give them in seconds from the run's own first volume."
        )
    return onsets, onsets + table["duration"].to_numpy(float)
