"""What each command leaves under ``log/``: its resolved study file, a picture of its graph, and a PROV record."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from connflow import __version__
from connflow.io.files import write_bytes
from connflow.io.prov_record import prov_json
from connflow.io.records import read_record
from connflow.reports.graph import Box, graph_svg
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.resolved import STUDY_FILE, study_files
from connflow.study.steps import REGIONS, TIMESERIES
from connflow.study.tasks import Task


class CommandLog:
    """The folder is named after the command, so a repeat adds none. All but the PROV record is written at once."""

    def __init__(self, output: Path, source: Path, level: str, turn: int | None, plan: Plan, todo: list[Task]) -> None:
        self._todo, self._input = todo, plan.dataset.root.resolve()
        self._manifest, files = plan.dataset.manifest.name if plan.dataset.manifest else None, study_files(plan)
        subjects = {run.subject for run in plan.dataset.runs}
        digest = hashlib.sha256(f"{source.resolve()!r} {files}".encode(errors="replace")).hexdigest()[:8]
        parts = [level, f"turn-{turn}" if turn else "", f"sub-{min(subjects)}" * (len(subjects) == 1), digest]
        self.folder = output / "log" / "_".join(filter(None, parts))
        header = (
            f"# Resolved by connflow {__version__}. The input was {str(source.resolve())!r}. To reproduce:\n"
            f"#   connflow INPUT OUTPUT {level}{f' --turn {turn}' * bool(turn)} --config-file study.toml\n\n"
        )
        for name, text in (files | {STUDY_FILE: header + files[STUDY_FILE]}).items():
            write_bytes(self.folder / name, text.encode(errors="replace"), claimed=True)
        write_bytes(self.folder / "graph.svg", graph_svg(_boxes(plan, todo)), claimed=True)

    def finish(self, ledger: Ledger, other_records: Iterable[str]) -> None:
        records = {task.record_path: ledger.records[task] for task in self._todo}
        records |= {path: record for path in other_records if (record := read_record(ledger.root / path))}
        content = prov_json(ledger.root, self._input, self._manifest, self.folder / STUDY_FILE, records)
        write_bytes(self.folder / "prov.json", content, claimed=True)


def _boxes(plan: Plan, todo: list[Task]) -> list[Box]:
    counts, images = Counter(task.step for task in todo), plan.dataset.has_images
    atlases, strategies = (", ".join(dict.fromkeys(names)) for names in zip(*plan.variants, strict=True))
    boxes = [Box(REGIONS, "extraction", atlases, "run", counts[REGIONS] // len(plan.atlases), [])] * images
    boxes.append(
        Box(TIMESERIES, TIMESERIES.name, f"denoising: {strategies}", "run", counts[TIMESERIES], [REGIONS] * images)
    )
    for step in plan.steps:
        what = "each run's result" if step.fit else type(step.method).__name__
        sources = [step.fit] if step.fit else [source for _, source, _ in step.sources]
        boxes.append(Box(step, step.name.rpartition("+")[2], what, step.level, counts[step], sources))
    return boxes
