"""The output and work folders: checking, describing and locking them."""

import fcntl
import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from connflow import __version__
from connflow.errors import InputError, Problems
from connflow.io.files import read_json, write_bytes, write_json
from connflow.io.tables import read_table, write_table
from connflow.methods.strategies import strategy_label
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


def check_folders(source: Path, output: Path, work: Path, problems: Problems) -> None:
    for role, folder in (("output", output), ("work", work)):
        if not (nearest := next(path for path in (folder, *folder.parents) if path.exists())).is_dir():
            problems.error(f"The {role} folder cannot be {folder}, because {nearest} is a file; choose another.")
        elif folder == source.resolve():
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
    write_json(
        output / "dataset_description.json",
        {
            "Name": "connflow",
            "BIDSVersion": "1.11.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "connflow", "Version": __version__}],
            "DatasetLinks": {"input": plan.dataset.root.resolve().as_uri()},
        },
    )
    write_bytes(output / ".bidsignore", "".join(f"{pattern}\n" for pattern in _NOT_BIDS).encode())
    path = output / "descriptions.tsv"
    earlier = read_table(path, ["desc_id"]).columns if path.is_file() else {"desc_id": [], "description": []}
    described = dict(zip(earlier["desc_id"], earlier["description"], strict=True))
    for strategy in plan.strategies:
        removed = strategy.definition.regressors or "only the mean"
        described[f"desc-{strategy_label(strategy.name)}"] = f"Denoised by removing {removed}."
    write_table(path, pd.DataFrame(sorted(described.items()), columns=["desc_id", "description"]))


@contextmanager
def claim(work: Path, owners: Iterable[str]) -> Iterator[None]:
    """Hold the parts of the work folder that belong to `owners`; jobs for other participants can run beside us.

    Each owner is one byte of one file, since a file each would pass the limit on open files.
    """
    try:
        work.mkdir(parents=True, exist_ok=True)
        file = (work / "lock").open("a")
    except OSError as error:
        raise InputError(
            f"The work folder {work} cannot be written ({error.strerror}); choose one with --work-dir."
        ) from None
    with file:
        for owner in sorted(owners):
            try:
                fcntl.lockf(
                    file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(hashlib.sha256(owner.encode()).hexdigest()[:12], 16)
                )
            except (BlockingIOError, PermissionError):
                raise InputError(
                    f"Another connflow is working on {owner} in {work}; wait for it to end, or use another --work-dir."
                ) from None
        yield
