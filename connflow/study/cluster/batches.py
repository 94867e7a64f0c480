"""Cutting a graph into jobs that are worth queueing, and keeping track of how their nodes end."""

import pickle
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import networkx as nx

from connflow.io.files import write_bytes
from connflow.study.cluster.job import ENDED, JOURNAL, NODES, STARTED, read_journal
from connflow.study.cluster.schedulers import Job, Scheduler
from connflow.study.cluster.tickets import issue_ticket, jobs_folder, revoke_ticket
from connflow.study.resources import job_megabytes


@dataclass(eq=False)
class Batch:
    """Nodes that one job runs in turn."""

    nodes: list[Any]
    is_second_try: bool = False
    folder: Path = field(default_factory=Path)
    misses: int = 0
    """How many times in a row the queue did not list it."""
    started: Any = None
    """The last node that it began."""
    ended: bool = False

    def write(self, graph: Any, scheduler: Scheduler, work: Path, mem_mb: int | None) -> Job:
        """In a new folder each time: a submission that seemed to fail may yet have been accepted."""
        self.folder = jobs_folder(work) / uuid.uuid4().hex[:12]
        owners = sorted({node.fullname.partition(".")[0] for node in self.nodes})
        job = Job(
            f"connflow-{owners[0]}",
            "job",
            max(node.n_procs for node in self.nodes),
            mem_mb or job_megabytes(max(node.mem_gb for node in self.nodes)),
            [f"exec {scheduler.python('-m', 'connflow.study.cluster.job', self.folder)}"],
        )
        write_bytes(self.folder / NODES, pickle.dumps(part_of(graph, self.nodes)))
        write_bytes(self.folder / f"{job.stem}.sh", scheduler.script(job).encode())
        write_bytes(self.folder / JOURNAL, b"")
        issue_ticket(self.folder, owners)
        return job

    def outcomes(self) -> Iterator[tuple[Any, str, str | None]]:
        """All that the job has told so far."""
        for place, event, failure in read_journal(self.folder):
            if event == ENDED:
                self.ended = True
            elif event == STARTED:
                self.started = self.nodes[place]
            else:
                yield self.nodes[place], event, failure

    def last_words(self) -> str:
        """What the job's log says, as a sentence."""
        for log in self.folder.glob("*.log"):
            lines = log.read_text(errors="replace").strip().splitlines()
            return f" {log} ends: {lines[-1].strip()}" if lines else ""
        return ""

    def clear(self, *, keep_log: bool = False) -> None:
        revoke_ticket(self.folder)
        if keep_log:
            (self.folder / NODES).unlink(missing_ok=True)
        else:
            shutil.rmtree(self.folder, ignore_errors=True)


def part_of(graph: Any, nodes: list[Any]) -> Any:
    """The subgraph in the order given, which networkx's own does not keep."""
    part = nx.DiGraph()
    part.add_nodes_from(nodes)
    part.add_edges_from((node, child) for node in nodes for child in graph.successors(node) if child in part)
    return part


def pack(graph: Any, nodes: list[Any], seconds: float) -> tuple[list[Batch], list[Any]]:
    """Batches of about `seconds`, which never wait for each other; and the nodes that are worth no job."""
    places = {node: place for place, node in enumerate(nodes)}
    batches, small, filled = [], [], seconds
    for component in nx.weakly_connected_components(part_of(graph, nodes)):
        chain = sorted(component, key=places.__getitem__)
        if all(node.run_without_submitting for node in chain):
            small += chain
            continue
        if filled >= seconds:
            batches.append(Batch([]))
            filled = 0
        batches[-1].nodes += chain
        filled += sum(getattr(node, "seconds", seconds) for node in chain)
    return batches, small
