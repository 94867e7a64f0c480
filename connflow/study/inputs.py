"""What the input holds: its runs, and the atlases that go with them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from connflow.errors import InputError, Problems, listing, suggest
from connflow.io import named_atlases
from connflow.io.atlases import Atlas
from connflow.io.bids import Run, Selection, entities_of, selection_of
from connflow.io.events import find_events
from connflow.io.files import read_json
from connflow.io.fmriprep import DEFAULT_SPACE, find_root, find_runs
from connflow.io.manifest import read_manifest
from connflow.labeled import RUN_COLUMNS
from connflow.study.settings import Input, Settings, is_path


@dataclass
class Dataset:
    root: Path
    """What the paths in sidecars are relative to."""
    runs: list[Run]
    space: str | None
    has_images: bool
    covariates: pd.DataFrame | None = None
    """The manifest's."""
    participants: Path | None = None
    selected: bool = False
    """Whether only some of the runs were asked for."""
    manifest: Path | None = None
    is_here: bool = True
    """False if the runs are known only from their published results."""


def find_dataset(path: Path, settings: Settings, problems: Problems, *, one_of_many: bool = False) -> Dataset:
    selection, chosen = selection_for(settings.input), settings.input
    participants = Path(chosen.participants) if chosen.participants else None
    asked = chosen.space or next(iter(selection.labels.get("space", [])), None)
    if path.is_dir():
        root = find_root(path)
        declared = [space for space in _declared_spaces(settings) if space]
        runs, space = find_runs(
            root, selection, [asked] if asked else [*declared, *named_atlases.SPACES], problems, one_of_many=one_of_many
        )
        beside = next(filter(Path.is_file, (folder / "participants.tsv" for folder in (path, root))), None)
        return Dataset(root, runs, space, True, None, participants or beside, bool(selection.labels))
    if not path.exists():
        raise InputError(f"The input {path} does not exist; give fMRIPrep's output folder, or a manifest table.")
    everything, covariates = read_manifest(path, problems)
    runs = selected(everything, selection.among(*RUN_COLUMNS), path)
    sound = [run for run in runs if not run.problems] or [run for run in everything if not run.problems][:1]
    kinds = {kind for run in sound for kind in ("bold", "timeseries") if kind in run.files}
    if len(kinds) > 1:
        raise InputError(f"{path} mixes images and regional signals, which cannot be compared; list them apart.")
    spaces = Counter(run.space for run in runs if run.space)
    common = asked or next((space for space, _ in spaces.most_common(1)), None)
    for run in runs:
        if "bold" in run.files and run.space and run.space != common:
            run.problems.append(f"The series is in the space {run.space}, but the study is in {common}; see --space.")
        run.space = run.space or asked
    return Dataset(path.parent, runs, common, "bold" in kinds, covariates, participants, bool(selection.labels), path)


def attach_events(dataset: Dataset, folder: str | None) -> None:
    """Runs that the manifest gives no events get those of a BIDS folder: the one named, or else the input."""
    if folder and not Path(folder).is_dir():
        raise InputError(f"--events: {folder} is no folder; give the BIDS dataset that holds the *_events.tsv files.")
    for run in dataset.runs if folder or not dataset.manifest else ():
        run.events = run.events or find_events(Path(folder or dataset.root), run.entities)


def selection_for(chosen: Input) -> Selection:
    filters: dict[str, object] = {}
    if chosen.bids_filter_file:
        content = read_json(Path(chosen.bids_filter_file))
        # fMRIPrep's own filter files also have sections for other images, and keys that say nothing here.
        nested = any(isinstance(value, dict) for value in content.values())
        if not isinstance(entities := content.get("bold") if nested else content, dict):
            raise InputError(f'{chosen.bids_filter_file} has no "bold" section; write {{"bold": {{"task": "rest"}}}}.')
        filters = {
            key: value for key, value in entities.items() if key not in ("datatype", "suffix", "extension", "desc")
        }
    labels = {"sub": chosen.participant_label, "ses": chosen.session_label, "task": chosen.task_id}
    given = selection_of({key: value for key, value in labels.items() if value})
    return Selection({**selection_of(filters).labels, **given.labels})


def selected(runs: list[Run], selection: Selection, path: Path) -> list[Run]:
    subjects = {run.subject for run in runs}
    if unknown := [label for label in selection.labels.get("sub", []) if label not in (*subjects, "*")]:
        raise InputError(
            *(f"{path} has no participant '{label}'. {suggest(str(label), subjects)}" for label in unknown)
        )
    if not (chosen := [run for run in runs if selection.accepts(run.entities)]):
        raise InputError(f"No run in {path} matches the selection; it has {listing(run.name for run in runs)}.")
    return sorted(chosen, key=lambda run: run.name)


def atlas_entries(settings: Settings) -> list[str]:
    return list(dict.fromkeys(settings.input.atlases or settings.atlases or [named_atlases.DEFAULT_ATLAS]))


def own_atlas(entry: str, settings: Settings) -> Atlas | None:
    """The user's atlas that an entry stands for; None for an atlas that connflow knows by name."""
    if own := settings.atlases.get(entry):
        return Atlas.at(own.path, name=entry, labels=Path(own.labels) if own.labels else None, space=own.space)
    if is_path(entry):
        return Atlas.at(entry)
    if not named_atlases.known_name(entry):
        options = [*named_atlases.NAMES, *settings.atlases]
        raise InputError(f"There is no atlas named '{entry}', and it is not a file's path. {suggest(entry, options)}")
    return None


def _declared_spaces(settings: Settings) -> list[str | None]:
    spaces = []
    for entry in atlas_entries(settings):
        own = settings.atlases.get(entry)
        entities = entities_of(Path(own.path if own else entry))
        spaces.append((own and own.space) or entities.get("space") or entities.get("tpl"))
    return spaces


def resolve_atlases(
    dataset: Dataset, settings: Settings, folder: Path, download: bool, problems: Problems
) -> list[Atlas]:
    """Find, and if allowed fetch, every atlas; then check that it is whole and in the series' space."""
    atlases: dict[str, Atlas] = {}
    declared = next((run.space for run in dataset.runs if run.space and not run.problems), None)
    for entry in atlas_entries(settings):
        with problems.collect():
            atlas = own_atlas(entry, settings) or named_atlases.named_atlas(
                str(named_atlases.known_name(entry)), dataset.space or DEFAULT_SPACE, folder=folder, download=download
            )
            atlas.check()
            atlas.check_space(declared)
            if (twin := atlases.setdefault(atlas.name.casefold(), atlas)) != atlas:
                raise InputError(
                    f"The atlases {twin.path} and {atlas.path} would both be called {atlas.name}; "
                    "name them under [atlas.NAME] in the study file."
                )
            if atlas.labels is None and atlas.kind != "spheres":
                problems.note(f"No label table lies beside {atlas.path}, so its regions are numbered.")
    if declared is None and atlases:
        problems.note("The series name no space, so they are matched to the atlas by affine alone.")
    return list(atlases.values())
