"""Writing a simulated study in fMRIPrep's layout."""

from pathlib import Path

import numpy as np
import pandas as pd

from connflow.errors import InputError
from connflow.io.files import read_json, write_bytes, write_json
from connflow.io.fmriprep import DEFAULT_SPACE
from connflow.io.images import image_bytes
from connflow.io.tables import write_table
from connflow.labeled import Array
from connflow.methods.simulation import Head, Simulation

_NAME = "Simulated by connflow"
ATLAS = f"atlas/tpl-{DEFAULT_SPACE}_atlas-Demo_dseg"
_STUDY = f"""\
[input]
atlases = ["{ATLAS}.nii.gz"]

[analysis.pearsoncorrelation]
method = "connectivity"

[analysis.patients]
method = "group_glm"
input = "pearsoncorrelation"
formula = "group + age + site + mean_fd"
contrast = "group[patient] - group[control]"
blocks = "site"
"""


def write_simulation(folder: Path, simulation: Simulation) -> None:
    """The dataset, with ``study.toml`` to analyse it and the true answer under ``truth/``."""
    description = {
        "Name": _NAME,
        "BIDSVersion": "1.11.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "connflow simulate", "Parameters": simulation.settings()}],
    }
    marker = folder / "dataset_description.json"
    occupied = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
    if occupied and not (marker.is_file() and read_json(marker) == description):
        raise InputError(f"{folder} already holds something else; choose a new or empty folder.")
    write_json(marker, description)
    head, people = simulation.head(), simulation.participants()
    write_table(folder / "participants.tsv", people.drop(columns="repetition_time"))
    _write_image(folder / f"{ATLAS}.nii.gz", head, head.labels.astype(np.int16))
    write_table(folder / f"{ATLAS}.tsv", head.regions[["index", "name", "network"]])
    if not (folder / "study.toml").exists():
        write_bytes(folder / "study.toml", _STUDY.encode())
    write_table(folder / "truth" / "planted_edges.tsv", simulation.planted_edges())
    names = head.regions["name"]
    for group in people["group"].unique():
        matrix = pd.DataFrame(simulation.correlation(head.regions, group), names.rename("Node"), list(names))
        write_table(folder / "truth" / f"group-{group}_correlation.tsv", matrix.reset_index())
    for number, person in enumerate(people.itertuples()):
        _write_participant(folder, person.participant_id, person.repetition_time, simulation, head, number)


def _write_participant(
    folder: Path, subject: str, seconds: float, simulation: Simulation, head: Head, number: int
) -> None:
    run = simulation.run(head, number)
    stem = folder / subject / "func" / f"{subject}_task-rest"
    series = f"{stem}_space-{DEFAULT_SPACE}_desc"
    _write_image(Path(f"{series}-preproc_bold.nii.gz"), head, run.bold, seconds)
    write_json(
        Path(f"{series}-preproc_bold.json"), {"RepetitionTime": seconds, "SkullStripped": False, "TaskName": "rest"}
    )
    _write_image(Path(f"{series}-brain_mask.nii.gz"), head, head.brain.astype(np.uint8))
    write_table(Path(f"{stem}_desc-confounds_timeseries.tsv"), run.confounds)
    described = {
        name: {"Method": "tCompCor", "Retained": True}
        if mask == "temporal"
        else {"Method": "aCompCor", "Mask": mask, "Retained": True}
        for mask, names in run.components.items()
        for name in names
    }
    write_json(Path(f"{stem}_desc-confounds_timeseries.json"), described)
    for tissue, voxels in head.tissues.items():
        path = folder / subject / "anat" / f"{subject}_space-{DEFAULT_SPACE}_label-{tissue}_probseg.nii.gz"
        _write_image(path, head, voxels.astype(np.float32))


def _write_image(path: Path, head: Head, flat: Array, seconds: float | None = None) -> None:
    values = flat.T.reshape((*head.grid.shape, *flat.shape[:-1]), order="F")
    write_bytes(path, image_bytes(values, head.grid.affine, seconds))
