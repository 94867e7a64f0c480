"""What each command leaves under ``log/``: its resolved study file, a picture of its graph, and a PROV record."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from connflow import __version__
from connflow.io.files import write_bytes
from connflow.io.prov_record import prov_json
from connflow.io.records import read_record
from connflow.reports.graph import Box, graph_svg
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.resolved import resolved_study
from connflow.study.steps import REGIONS, TIMESERIES
from connflow.study.tasks import Task


class CommandLog:
    """The folder is named after the command, so a repeat adds none. All but the PROV record is written at once."""

    def __init__(self, output: Path, source: Path, level: str, turn: int | None, plan: Plan, todo: list[Task]) -> None:
        self._todo, self._input = todo, plan.dataset.root.resolve()
        study = tomli_w.dumps(resolved_study(plan))
        subjects = {run.subject for run in plan.dataset.runs}
        digest = hashlib.sha256(f"{source.resolve()!r} {study}".encode(errors="replace")).hexdigest()[:8]
        parts = [level, f"turn-{turn}" if turn else "", f"sub-{min(subjects)}" * (len(subjects) == 1), digest]
        self.folder = output / "log" / "_".join(filter(None, parts))
        header = (
            f"# Resolved by connflow {__version__}. The input was {str(source.resolve())!r}. To reproduce:\n"
            f"#   connflow INPUT OUTPUT {level}{f' --turn {turn}' * bool(turn)} --config-file study.toml\n\n"
        )
        write_bytes(self.folder / "study.toml", (header + study).encode(errors="replace"), claimed=True)
        write_bytes(self.folder / "graph.svg", graph_svg(_boxes(plan, todo)), claimed=True)

    def finish(self, ledger: Ledger, other_records: Iterable[str]) -> None:
        records = {task.record_path: ledger.records[task] for task in self._todo}
        records |= {path: record for path in other_records if (record := read_record(ledger.root / path))}
        content = prov_json(ledger.root, self._input, self.folder / "study.toml", records)
        write_bytes(self.folder / "prov.json", content, claimed=True)


def _boxes(plan: Plan, todo: list[Task]) -> list[Box]:
    counts, images = Counter(task.step for task in todo), plan.dataset.has_images
    atlases, strategies = (", ".join(dict.fromkeys(names)) for names in zip(*plan.variants, strict=True))
    boxes = [Box(REGIONS, "extraction", atlases, "run", counts[REGIONS], [])] * images
    boxes.append(
        Box(TIMESERIES, TIMESERIES.name, f"denoising: {strategies}", "run", counts[TIMESERIES], [REGIONS] * images)
    )
    for step in plan.steps:
        what = "each run's result" if step.fit else type(step.method).__name__
        sources = [step.fit] if step.fit else [source for _, source, _ in step.sources]
        boxes.append(Box(step, step.name, what, step.level, counts[step], sources))
    return boxes
