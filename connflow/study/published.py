"""Planning from what the participant level published, on a machine that may have none of its input."""

from collections import Counter, defaultdict
from pathlib import Path

from connflow.errors import InputError, Problems, listing
from connflow.io.bids import Run, join_entities
from connflow.io.fmriprep import has_series
from connflow.io.named_atlases import known_name
from connflow.io.records import Record, read_record
from connflow.labeled import RUN_COLUMNS
from connflow.study.inputs import Dataset, atlas_entries, find_dataset, own_atlas, selected, selection_for
from connflow.study.plan import Plan
from connflow.study.recipes import denoising_recipe, why_stale
from connflow.study.settings import Settings
from connflow.study.steps import TIMESERIES
from connflow.study.tasks import Variant

_NO_RESULTS = "holds no results for these participants; run the participant level first, or use 'all'."


def find_published(source: Path, output: Path, settings: Settings, problems: Problems) -> tuple[Dataset, list[Record]]:
    """The runs, and the records of their signals. The input says which runs there are, if it is here."""
    if not source.is_file() and not has_series(source):
        labels = selection_for(settings.input).labels.get("sub") or ["*"]
        records = _records(output, [str(label) for label in labels])
        return _dataset_of(records, source, output, settings, problems), records
    dataset = find_dataset(source, settings, problems)
    subjects = dict.fromkeys(run.subject for run in dataset.runs)
    if not (records := _records(output, list(subjects))):
        problems.error(f"{output} {_NO_RESULTS}")
    if not dataset.manifest:
        _note_absent_files(dataset.runs, records)
    if not dataset.selected and (others := others_in(output, dataset)):
        problems.note(f"The results of {listing(others)} are left aside, since the input has no run of theirs.")
    return dataset, records


def others_in(output: Path, dataset: Dataset) -> list[str]:
    """The participants who have a folder of results, but no run in the dataset."""
    present = {f"sub-{run.subject}" for run in dataset.runs}
    return sorted(path.name for path in output.glob("sub-*/") if path.name not in present)


def _records(output: Path, subjects: list[str]) -> list[Record]:
    pattern = f"log/*_step-{TIMESERIES.name}_status.json"
    paths = (path for subject in subjects for path in sorted(output.glob(f"sub-{subject}/{pattern}")))
    return [record for record in map(read_record, paths) if record]


def _note_absent_files(runs: list[Run], records: list[Record]) -> None:
    used: dict[str, set[str]] = defaultdict(set)
    for record in records:
        used[join_entities(record.entities)].update(record.recipe["files"])
    for run in runs:
        run.absent = sorted(used[run.name] - run.files.keys())


def _dataset_of(records: list[Record], source: Path, output: Path, settings: Settings, problems: Problems) -> Dataset:
    if not records:
        raise InputError(f"{output} {_NO_RESULTS}")
    found = "holds no series" if source.is_dir() else "does not exist"
    problems.note(f"The input {source} {found}, so the runs are those in the output folder, unchecked against it.")
    selection, chosen = selection_for(settings.input), settings.input
    spaces = Counter(record.recipe["input.space"] for record in records if "input.space" in record.recipe)
    space = chosen.space or next((space for space, _ in spaces.most_common(1)), None)
    by_name = {join_entities(record.entities): Run(record.entities, space=space) for record in records}
    runs = selected(list(by_name.values()), selection.among(*RUN_COLUMNS), output)
    _note_absent_files(runs, records)
    beside = source / "participants.tsv"
    participants = Path(chosen.participants) if chosen.participants else beside if beside.is_file() else None
    root = source if source.is_dir() else source.parent
    return Dataset(root, runs, space, bool(spaces), None, participants, bool(selection.labels), is_here=False)


def adopt_variants(plan: Plan, records: list[Record], problems: Problems) -> None:
    """Atlases and strategies that the command does not name are those that the participant level used."""
    settings = plan.settings
    if plan.dataset.has_images and (settings.input.atlases or settings.atlases):
        for entry in atlas_entries(settings):
            with problems.collect():
                atlas = own_atlas(entry, settings)
                visible = atlas if atlas and atlas.path.is_file() else None
                plan.atlases[atlas.name if atlas else str(known_name(entry))] = visible
    else:
        plan.atlases = dict.fromkeys(sorted(record.variant["atlas"] for record in records))
    used = {record.recipe["denoising.strategy"]: record.recipe["denoising.columns"] for record in records}
    found = [settings.denoising.replace(strategy=name, columns=columns) for name, columns in used.items()]
    plan.strategies = found if settings.strategies is None else settings.strategies

    # Of what was not named, a trial on a few people, or with other settings, is not what the user means now.
    recipes = {variant: denoising_recipe(strategy, settings) for variant, strategy in plan.variants.items()}
    variants = ((Variant(**record.variant), record) for record in records)
    current = Counter(
        variant for variant, record in variants if variant in recipes and not why_stale(record, recipes[variant])
    )
    named = bool(settings.input.atlases or settings.atlases), settings.strategies is not None

    def rivals(variant: Variant) -> list[Variant]:
        return [
            other
            for other in recipes
            if all(a == b or not fixed for a, b, fixed in zip(variant, other, named, strict=True))
        ]

    plan.chosen = {
        variant for variant in recipes if current[variant] == max(current[other] for other in rivals(variant))
    }
    if ignored := sorted(
        {Variant(**record.variant).name for record in records} & {v.name for v in recipes.keys() - plan.chosen}
    ):
        problems.note(
            f"The results of {listing(ignored)} are incomplete or have other settings, and are left aside; "
            "name them with --atlases and --denoise-strategy to use them."
        )
