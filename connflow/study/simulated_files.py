"""What every simulated dataset is written with: a folder in which nothing is replaced, and the true states."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from connflow.errors import InputError
from connflow.io.files import json_bytes, read_json, write_bytes
from connflow.io.images import image_bytes
from connflow.io.tables import table_bytes
from connflow.labeled import Array
from connflow.methods.grids import Grid
from connflow.methods.simtb_states import occupancy, visits

WINDOWS = """
[analysis.windows]
method = "sliding_window"
"""
STATES = """
[analysis.states]
method = "states"
input = "windows"
n_states = {n_states}
"""


@dataclass(frozen=True)
class SimulatedFolder:
    """Only missing files are written, so a repeat finishes an interrupted simulation and spares the user's edits."""

    root: Path

    @classmethod
    def claim(cls, root: Path, parameters: Mapping[str, Any]) -> Self:
        """`root` must be new, empty, or hold a simulation with these parameters."""
        description = {
            "Name": "Simulated by connflow",
            "BIDSVersion": "1.11.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "connflow simulate", "Parameters": parameters}],
        }
        marker = root / "dataset_description.json"
        occupied = root.is_file() or (root.is_dir() and any(root.iterdir()))
        if occupied and not (marker.is_file() and read_json(marker) == description):
            raise InputError(f"{root} already holds something else; choose a new or empty folder.")
        folder = cls(root)
        folder.json(marker.name, description)
        return folder

    def write(self, name: str, content: bytes) -> str:
        """Returns `name`, which is relative to the folder."""
        if not (self.root / name).exists():
            write_bytes(self.root / name, content)
        return name

    def json(self, name: str, content: Mapping[str, Any]) -> str:
        return self.write(name, json_bytes(content))

    def table(self, name: str, table: pd.DataFrame) -> str:
        return self.write(name, table_bytes(table))

    def matrix(self, name: str, values: Array, regions: list[str]) -> str:
        return self.table(name, pd.DataFrame(values, pd.Index(regions, name="Node"), regions).reset_index())

    def image(self, name: str, grid: Grid, flat: Array, seconds: float | None = None) -> str:
        """`flat` is voxels, or volumes x voxels."""
        values = flat.T.reshape((*grid.shape, *flat.shape[:-1]), order="F")
        return self.write(name, image_bytes(values, grid.affine, seconds))


class TrueStates:
    """Writes each run's states, which files number from 1, and at the end everyone's fraction and dwell."""

    def __init__(self, folder: SimulatedFolder, n_states: int) -> None:
        self._folder, self._n_states = folder, n_states
        self._summaries: list[pd.DataFrame] = []

    def add(self, subject: str, states: Array, repetition_time: float) -> None:
        self._folder.table(f"truth/{subject}_states.tsv", pd.DataFrame({"state": states + 1}))
        summary = occupancy(states, self._n_states, repetition_time)
        summary.insert(0, "state", summary.index + 1)
        summary.insert(0, "participant_id", subject)
        self._summaries.append(summary)

    def finish(self) -> None:
        self._folder.table("truth/occupancy.tsv", pd.concat(self._summaries))


def state_events(states: Array, repetition_time: float) -> pd.DataFrame:
    """A BIDS events table."""
    table = visits(states, repetition_time)
    return table.assign(trial_type=[f"state{state + 1}" for state in table.pop("state")])
