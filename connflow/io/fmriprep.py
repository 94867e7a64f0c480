"""Finding runs in an fMRIPrep folder, by listing only the folders of the participants asked for."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from connflow.errors import InputError, Problems, listing, suggest
from connflow.io.bids import Run, Selection, entities_of, join_entities, loosely
from connflow.io.files import beside, read_sidecar
from connflow.labeled import RUN_COLUMNS

DEFAULT_SPACE = "MNI152NLin2009cAsym"
_SERIES = ("_desc-preproc_bold.nii.gz", "_desc-preproc_bold.nii")
_CONFOUNDS = ("_desc-confounds_timeseries.tsv", "_desc-confounds_regressors.tsv")


def find_root(folder: Path) -> Path:
    """The folder that holds ``sub-*``: before fMRIPrep 21 it was one level down."""
    for root in (folder / "fmriprep", folder):
        if any(path.is_dir() for path in root.glob("sub-*")):
            return root
    raise InputError(f"{folder} holds no sub-* folders; give fMRIPrep's output folder, or a manifest table.")


def has_series(folder: Path) -> bool:
    patterns = (
        f"{above}sub-*/{ses}func/*_desc-preproc_bold.nii*" for above in ("fmriprep/", "") for ses in ("", "ses-*/")
    )
    return any(next(folder.glob(pattern), None) for pattern in patterns)


def find_runs(
    root: Path, selection: Selection, spaces: Sequence[str], problems: Problems, *, one_of_many: bool = False
) -> tuple[list[Run], str]:
    """The runs, in the first of `spaces` that the data has, and that space.

    For `one_of_many` jobs, having no series at all is a fault of these runs, not of the input.
    """
    folders = _participant_folders(root, selection)
    listed = {folder: _list(folder, "func") for folder in folders}
    by_run: dict[str, list[Path]] = defaultdict(list)
    for files in listed.values():
        for path in files:
            # A confounds table without a series is a run that would otherwise vanish unnoticed.
            if path.name.endswith(_SERIES + _CONFOUNDS):
                entities = _run_entities(path)
                if selection.among(*RUN_COLUMNS).accepts(entities):
                    by_run[join_entities(entities)].append(path)
    series = [path for paths in by_run.values() for path in paths if _is_series(path)]
    found = sorted({space for path in series if (space := entities_of(path).get("space"))})
    space = next((space for space in spaces if space in found), spaces[0] if one_of_many and by_run else None)
    if space is None:
        raise InputError(_why_no_series(root, [p for files in listed.values() for p in files], found, spaces))

    names = {path for files in listed.values() for path in files}
    grids = Selection({**selection.among("cohort", "res").labels, "space": [space]})
    runs = [_run(paths, grids, space, names) for _, paths in sorted(by_run.items())]
    seen = {f"sub-{run.subject}" for run in runs}
    if empty := [folder.name for folder in folders if folder.name not in seen]:
        problems.note(f"No selected run was found for {listing(empty, 50)}.")
    anatomy = {folder.name: _list(folder, "anat") for folder in folders}
    for run in runs:
        if "bold" in run.files:
            run.files |= _tissue_maps(run.files["bold"], anatomy[f"sub-{run.subject}"])
    return runs, space


def _participant_folders(root: Path, selection: Selection) -> list[Path]:
    wanted = selection.labels.get("sub")
    if not wanted or "*" in wanted:
        return sorted(path for path in root.glob("sub-*") if path.is_dir())
    folders = sorted({root / f"sub-{label}" for label in wanted})
    if missing := [folder.name for folder in folders if not folder.is_dir()]:
        present = [path.name for path in root.glob("sub-*") if path.is_dir()]
        raise InputError(*(f"{root} has no folder {name}. {suggest(name, present)}" for name in missing))
    return folders


def _list(participant: Path, datatype: str) -> list[Path]:
    pattern = f"{datatype}/{participant.name}_*"
    return sorted([*participant.glob(pattern), *participant.glob(f"ses-*/{pattern}")])


def _run_entities(path: Path) -> dict[str, str]:
    """Single echoes are no runs of their own, so `echo` is left out."""
    entities = entities_of(path)
    return {key: entities[key] for key in RUN_COLUMNS if key in entities and key != "echo"}


def _is_series(path: Path) -> bool:
    # Old releases name the combined series after its first echo, but only that one is given a space.
    entities = entities_of(path)
    return path.name.endswith(_SERIES) and ("echo" not in entities or "space" in entities)


def _why_no_series(root: Path, files: list[Path], found: list[str], spaces: Sequence[str]) -> str:
    if found:
        return (
            f"{root} has no series in the space {spaces[0]}, only in {listing(found)}. Choose one with "
            f"--space, or run fMRIPrep again with --output-spaces {spaces[0]}."
        )
    if any(path.name.endswith("_bold_confounds.tsv") for path in files):
        return f"{root} was written by an fMRIPrep older than 1.2; preprocess again with 1.4 or later."
    if any(_is_series(path) and "space" in entities_of(path) for path in files):
        have = sorted({join_entities(_run_entities(path)).partition("_")[2] for path in files if _is_series(path)})
        return f"No run in {root} matches the selection; it has {listing(have)}."
    return (
        f"{root} holds no preprocessed series in a standard space (*_space-*_desc-preproc_bold.nii.gz). "
        "fMRIPrep writes none with --level minimal or resampling: run it with --level full "
        f"--output-spaces {spaces[0]}."
    )


def _run(paths: list[Path], grids: Selection, space: str, names: set[Path]) -> Run:
    run = Run(_run_entities(paths[0]), space=space)
    series = [path for path in paths if _is_series(path) and grids.accepts(entities_of(path))]
    if not series:
        run.problems.append(
            f"{paths[0].parent} has no preprocessed series of this run in the space {space}; "
            "check fMRIPrep's log, or leave the run out."
        )
        return run
    bold = run.files["bold"] = min(series, key=_preference)
    if len({entities_of(path).get("cohort") for path in series}) > 1:
        run.problems.append(f"{bold.parent} has several cohorts of {space}; choose with --bids-filter-file.")
    mask = bold.with_name(bold.name.replace("_desc-preproc_bold.", "_desc-brain_mask."))
    if masks := [path for path in (mask, beside(mask, ".nii.gz"), beside(mask, ".nii")) if path in names]:
        run.files["mask"] = masks[0]
    else:
        run.problems.append(f"The brain mask {mask} is missing; restore it from fMRIPrep's output.")
    if tables := [path for ending in _CONFOUNDS for path in paths if path.name.endswith(ending)]:
        run.files["confounds"] = tables[0]
    else:
        expected = bold.with_name(run.name + _CONFOUNDS[0])
        run.problems.append(f"The confounds table {expected} is missing; restore it from fMRIPrep's output.")
    try:
        run.repetition_time = _repetition_time(bold)
    except InputError as error:
        run.problems += error.problems
    return run


def _preference(path: Path) -> tuple[int, str]:
    """Of several resolutions, res-2 comes first, then the scan's own."""
    return {"2": 0, "": 1}.get(loosely(entities_of(path).get("res", "")), 2), path.name


def _repetition_time(bold: Path) -> float:
    sidecar = read_sidecar(bold)
    seconds = sidecar.get("RepetitionTime")
    if isinstance(seconds, int | float) and 0 < seconds <= 30:
        return float(seconds)
    where = beside(bold, ".json")
    if "VolumeTiming" in sidecar:
        raise InputError(f"{where} describes sparse sampling (VolumeTiming); connflow needs even spacing.")
    raise InputError(
        f"{where} gives no RepetitionTime in seconds (found: {seconds}), and image headers are not "
        "trusted for it; add it to the sidecar."
    )


def _tissue_maps(bold: Path, anatomy: list[Path]) -> dict[str, Path]:
    series, maps = entities_of(bold), {}

    def fits(found: dict[str, str]) -> bool:
        return found.get("space", "T1w") == series["space"] and found.get("cohort") == series.get("cohort")

    def distance(path: Path) -> tuple[bool, ...]:
        found = entities_of(path)
        return found.get("ses") != series.get("ses"), "ses" in found, found.get("res") != series.get("res")

    for role, tissue in (("wm_mask", "WM"), ("csf_mask", "CSF")):
        endings = (f"_label-{tissue}_probseg.nii.gz", f"_label-{tissue}_probseg.nii")
        if paths := [path for path in anatomy if path.name.endswith(endings) and fits(entities_of(path))]:
            maps[role] = min(paths, key=distance)
    return maps
