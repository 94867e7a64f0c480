"""The output and work folders: checking, describing and locking them."""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd

from connflow import __version__
from connflow.errors import InputError, Problems
from connflow.io.files import read_json, write_bytes, write_json
from connflow.io.tables import read_table, write_table
from connflow.methods.strategies import strategy_label
from connflow.study.cluster.tickets import recall_jobs
from connflow.study.graphs import node_name
from connflow.study.locks import try_lock
from connflow.study.plan import Plan

#: What released BIDS has no name for yet.
_NOT_BIDS = (
    "*.html",
    "*.npz",
    "*.outdated",
    "*_bold.*",
    "*_design.*",
    "*_overlay.*",
    "*_raw.*",
    "*_relmat.*",
    "*_timeseries.*",
    "*_stat-*",
    "group/",
    "log/",
)


def work_folder(output: Path, chosen: str | None) -> Path:
    return Path(chosen).resolve() if chosen else output.with_name(f"{output.name or 'connflow'}_work")


def check_folders(source: Path | None, output: Path, work: Path, problems: Problems) -> None:
    for role, folder in (("output", output), ("work", work)):
        if not (nearest := next(path for path in (folder, *folder.parents) if path.exists())).is_dir():
            problems.error(f"The {role} folder cannot be {folder}, because {nearest} is a file; choose another.")
        elif source and folder == source.resolve():
            problems.error(f"The {role} folder is the input folder; choose another, so that the input stays as it is.")
    # Nipype empties the folders of its nodes, which are named after participants.
    if work == output:
        problems.error("The work folder is the output folder; choose another with --work-dir.")
    if re.search(r"[\[\]*?]", str(work)):
        problems.error(f"Nipype cannot work in {work}, whose path holds [, ], * or ?; choose another with --work-dir.")
    if (description := output / "dataset_description.json").is_file():
        with problems.collect():
            if read_json(description).get("Name") != "connflow":
                raise InputError(
                    f"{output} holds another dataset, whose files could be overwritten; choose a new folder."
                )


def describe_output(output: Path, plan: Plan) -> None:
    """The files that all jobs share, written by one job at a time."""
    with (output / "log" / ".describing").open("a") as file:
        try_lock(file, wait=True)
        path = output / "dataset_description.json"
        links = {"input": plan.dataset.root.resolve().as_uri(), "templateflow": "https://www.templateflow.org"}
        description = {
            "Name": "connflow",
            "BIDSVersion": "1.11.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "connflow", "Version": __version__}],
            "DatasetLinks": links,
        }
        if plan.dataset.is_here or not path.is_file():
            write_json(path, description)
        write_bytes(output / ".bidsignore", "".join(f"{pattern}\n" for pattern in _NOT_BIDS).encode())
        path = output / "descriptions.tsv"
        earlier = read_table(path, ["desc_id"]).columns if path.is_file() else {"desc_id": [], "description": []}
        described = dict(zip(earlier["desc_id"], earlier["description"], strict=True))
        for strategy in plan.strategies:
            removed = strategy.definition.regressors or "only the mean"
            described[f"desc-{strategy_label(strategy.name)}"] = f"Denoised by removing {removed}."
        write_table(path, pd.DataFrame(sorted(described.items()), columns=["desc_id", "description"]))


@contextmanager
def claim(work: Path, output: Path, owners: Collection[str]) -> Iterator[None]:
    """Hold the parts of both folders that belong to `owners`; jobs for other participants can run beside us.

    Each owner is one byte of one file, since a file each would pass the limit on open files.
    """
    with ExitStack() as held:
        for role, folder, path, advice in (
            ("work", work, work / "lock", "another --work-dir"),
            ("output", output, output / "log" / ".lock", "another output folder"),
        ):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                file = held.enter_context(path.open("a"))
            except OSError as error:
                raise InputError(
                    f"The {role} folder {folder} cannot be written ({error.strerror}); use {advice}."
                ) from None
            for owner in sorted(owners):
                taken = try_lock(file, int(hashlib.sha256(owner.encode()).hexdigest()[:12], 16))
                if taken is False:
                    raise InputError(
                        f"Another connflow is working on {owner} in {folder}; wait for it to end, or use {advice}."
                    )
                if taken is None and role == "work":
                    raise InputError(f"The file system of {folder} has no locks to keep runs apart; use {advice}.")
        recall_jobs(work, set(map(node_name, owners)))
        yield
