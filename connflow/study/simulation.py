"""Writing a simulated study in fMRIPrep's layout."""

from pathlib import Path

import numpy as np

from connflow.io.fmriprep import DEFAULT_SPACE
from connflow.methods.simulation import Head, SimulatedRun, Simulation
from connflow.study.simulated_files import STATES, WINDOWS, SimulatedFolder, TrueStates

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


def write_simulation(root: Path, simulation: Simulation) -> None:
    """The dataset, with ``study.toml`` to analyse it and the true answer under ``truth/``."""
    head, people = simulation.head(), simulation.participants()
    settings, switching = simulation.settings(), simulation.n_states > 1
    if not switching:
        # So that folders from before there were states are still recognised.
        del settings["n_states"]
    folder = SimulatedFolder.claim(root, settings)
    folder.table("participants.tsv", people.drop(columns="repetition_time"))
    folder.image(f"{ATLAS}.nii.gz", head.grid, head.labels.astype(np.int16))
    folder.table(f"{ATLAS}.tsv", head.regions[["index", "name", "network"]])
    folder.write("study.toml", (_STUDY + (WINDOWS + STATES).format(**settings) if switching else _STUDY).encode())
    folder.table("truth/planted_edges.tsv", simulation.planted_edges())
    names = head.regions["name"].tolist()
    for group in people["group"].unique():
        folder.matrix(f"truth/group-{group}_correlation.tsv", simulation.correlation(head.regions, group), names)
        for state, matrix in enumerate(simulation.state_correlations(head.regions, group) if switching else [], 1):
            folder.matrix(f"truth/group-{group}_state-{state}_correlation.tsv", matrix, names)
    truth = TrueStates(folder, simulation.n_states)
    for number, person in enumerate(people.itertuples()):
        _write_participant(folder, person.participant_id, person.repetition_time, head, simulation.run(head, number))
        if switching:
            truth.add(person.participant_id, simulation.states(number), person.repetition_time)
    if switching:
        truth.finish()


def _write_participant(folder: SimulatedFolder, subject: str, seconds: float, head: Head, run: SimulatedRun) -> None:
    stem = f"{subject}/func/{subject}_task-rest"
    series = f"{stem}_space-{DEFAULT_SPACE}_desc"
    folder.image(f"{series}-preproc_bold.nii.gz", head.grid, run.bold, seconds)
    folder.json(f"{series}-preproc_bold.json", {"RepetitionTime": seconds, "SkullStripped": False, "TaskName": "rest"})
    folder.image(f"{series}-brain_mask.nii.gz", head.grid, head.brain.astype(np.uint8))
    folder.table(f"{stem}_desc-confounds_timeseries.tsv", run.confounds)
    described = {
        name: {"Method": "tCompCor", "Retained": True}
        if mask == "temporal"
        else {"Method": "aCompCor", "Mask": mask, "Retained": True}
        for mask, names in run.components.items()
        for name in names
    }
    folder.json(f"{stem}_desc-confounds_timeseries.json", described)
    for tissue, voxels in head.tissues.items():
        name = f"{subject}/anat/{subject}_space-{DEFAULT_SPACE}_label-{tissue}_probseg.nii.gz"
        folder.image(name, head.grid, voxels.astype(np.float32))
