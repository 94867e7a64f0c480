"""Writing a SimTB cohort as a manifest of signals or of images."""

from pathlib import Path

import numpy as np
import pandas as pd

from connflow.methods.grids import Grid
from connflow.methods.group_model import FEWEST_DEGREES
from connflow.methods.simtb import SimTB, SwitchingRun
from connflow.study.simulated_files import STATES, WINDOWS, SimulatedFolder, TrueStates, state_events

MANIFEST = "manifest.tsv"
_ATLAS = "atlas/atlas-Sources_probseg"
_VOXEL_SIZE = 3.0
_IMAGES = f"""
[input]
atlases = ["{_ATLAS}.nii.gz"]

[denoising]
strategy = "none"
"""
_STATIC = """
[analysis.pearsoncorrelation]
method = "connectivity"
"""
_DWELL = """
[analysis.dwell]
method = "group_glm"
input = "states"
formula = "group + age"
contrast = "group[patient] - group[control]"
"""
_DWELL_COLUMNS = 3
#: Seconds: two windows of the default length.
_SHORTEST_RUN = 88


def write_simtb(root: Path, simtb: SimTB, *, images: bool) -> None:
    """The dataset, with ``study.toml`` to analyse it and the true answer under ``truth/``."""
    people = simtb.participants()
    if images:
        simtb.check_images()
        # Images get their noise voxel by voxel, so their truth is that of the clean signals.
        simtb = simtb.replace(noise=0.0)
    folder = SimulatedFolder.claim(
        root, {"model": "simtb", "format": "images" if images else "signals"} | simtb.settings()
    )
    first = simtb.run(0)
    for state, matrix in enumerate(first.correlations, 1):
        folder.matrix(f"truth/state-{state}_correlation.tsv", matrix, _names(simtb))
    folder.json("truth/timing.json", {"RepetitionTime": simtb.repetition_time, "ResponseDelay": first.delay})
    common = _write_anatomy(folder, simtb) if images else {}
    truth, rows = TrueStates(folder, simtb.n_states), []
    for number, subject in enumerate(people["participant_id"]):
        run, stem = simtb.run(number), f"{subject}/{subject}"
        truth.add(subject, run.states, run.repetition_time)
        series = (
            _write_images(folder, subject, simtb, number) if images else _write_signals(folder, subject, simtb, run)
        )
        events = folder.table(f"{stem}_events.tsv", state_events(run.states, run.repetition_time))
        rows.append(series | common | {"events": events, "repetition_time": run.repetition_time})
    truth.finish()
    folder.table(MANIFEST, people.join(pd.DataFrame(rows)))
    folder.write("study.toml", (_IMAGES * images + _analyses(simtb)).lstrip().encode())


def _analyses(simtb: SimTB) -> str:
    """As many as the cohort can support."""
    if simtb.n_volumes * simtb.repetition_time < _SHORTEST_RUN:
        return _STATIC
    if simtb.n_states == 1:
        return WINDOWS
    enough = simtb.n_participants >= _DWELL_COLUMNS + FEWEST_DEGREES
    return WINDOWS + STATES.format(n_states=simtb.n_states) + _DWELL * enough


def _write_signals(folder: SimulatedFolder, subject: str, simtb: SimTB, run: SwitchingRun) -> dict[str, str]:
    folder.table(f"truth/{subject}_timecourses.tsv", pd.DataFrame(run.clean, columns=_names(simtb)))
    signals = pd.DataFrame(run.signals, columns=_names(simtb))
    return {"timeseries": folder.table(f"{subject}/{subject}_timeseries.tsv", signals)}


def _write_anatomy(folder: SimulatedFolder, simtb: SimTB) -> dict[str, str]:
    for name in (f"{_ATLAS}.nii.gz", "truth/group_maps.nii.gz"):
        folder.image(name, _grid(simtb), simtb.maps().astype(np.float32))
    folder.table(f"{_ATLAS}.tsv", pd.DataFrame({"index": np.arange(simtb.n_sources) + 1, "name": _names(simtb)}))
    return {"mask": folder.image("mask.nii.gz", _grid(simtb), simtb.mask().astype(np.uint8))}


def _write_images(folder: SimulatedFolder, subject: str, simtb: SimTB, number: int) -> dict[str, str]:
    images, grid = simtb.images(number), _grid(simtb)
    folder.table(f"truth/{subject}_timecourses.tsv", pd.DataFrame(images.timecourses, columns=_names(simtb)))
    folder.image(f"truth/{subject}_maps.nii.gz", grid, images.maps.astype(np.float32))
    return {"bold": folder.image(f"{subject}/{subject}_bold.nii.gz", grid, images.bold, simtb.repetition_time)}


def _names(simtb: SimTB) -> list[str]:
    return [f"source{number + 1:02d}" for number in range(simtb.n_sources)]


def _grid(simtb: SimTB) -> Grid:
    affine = np.diag([*[_VOXEL_SIZE] * 3, 1])
    affine[:2, 3] = -_VOXEL_SIZE * (simtb.image_size - 1) / 2
    return Grid((simtb.image_size, simtb.image_size, 1), affine)
