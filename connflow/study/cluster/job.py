"""What runs inside a job of the cluster plugins: ``python -m connflow.study.cluster.job FOLDER``.

The job tells how each node ended in a journal of its own, so nothing left by an earlier job can pass for its success.
"""

import json
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from connflow.study.cluster.tickets import holding_ticket
from connflow.study.workers import lasting_imports, run_node, set_environment, silence_nipype

NODES, JOURNAL = "nodes.pickle", "journal"
STARTED, ENDED = "started", "ended"


def read_journal(folder: Path) -> Iterator[tuple[int, str, str | None]]:
    """A node's place in the job, what happened to it, and its traceback if it failed."""
    for line in (folder / JOURNAL).read_text().splitlines():
        with suppress(ValueError):  # cut short by a kill, or still being written
            yield tuple(json.loads(line))


def _note(folder: Path, place: int, event: str, failure: str | None = None) -> None:
    # Closing the file is what makes a line visible on other machines.
    with (folder / JOURNAL).open("a") as file:
        file.write(f"\n{json.dumps([place, event, failure])}")


def _work(folder: Path) -> None:
    with lasting_imports():
        from connflow.study.plugins import Schedule

        graph = pickle.loads((folder / NODES).read_bytes())
    silence_nipype()
    places = {node: place for place, node in enumerate(graph)}

    def progress(node: Any, outcome: str) -> None:
        _note(folder, places[node], outcome, schedule.failures.get(node))

    schedule = Schedule(graph, progress)
    while (node := schedule.next()) is not None:
        _note(folder, places[node], STARTED)
        schedule.finish(node, run_node(node))
    _note(folder, -1, ENDED)


if __name__ == "__main__":
    set_environment()
    with holding_ticket(Path(sys.argv[1])):
        _work(Path(sys.argv[1]))
