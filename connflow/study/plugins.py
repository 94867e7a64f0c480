"""Nipype's local plugins, mended: no polling, no hang on a killed worker, and no failure that goes unnoticed."""

import heapq
from collections.abc import Callable
from graphlib import TopologicalSorter
from multiprocessing.connection import wait
from typing import Any

import networkx as nx

from connflow.interfaces.telemetry import no_telemetry
from connflow.study.workers import Worker, run_node

with no_telemetry():
    from nipype.pipeline.plugins import LinearPlugin, MultiProcPlugin

#: Called once for each node, with "computed", "cached", "failed" or "skipped".
Progress = Callable[[Any, str], None]


class Schedule:
    """Hands out nodes whose inputs are there and that are not cached, in the graph's own order."""

    def __init__(self, graph: Any, progress: Progress) -> None:
        self._graph, self._progress = graph, progress
        self._places = {node: place for place, node in enumerate(graph)}
        self._sorter = TopologicalSorter({node: list(graph.predecessors(node)) for node in graph})
        self._sorter.prepare()
        self._ready: list[tuple[int, Any]] = []
        self.failures: dict[Any, str] = {}

    def _refill(self) -> None:
        for node in self._sorter.get_ready():
            heapq.heappush(self._ready, (self._places[node], node))

    def next(self) -> Any | None:
        self._refill()
        while self._ready:
            _, node = heapq.heappop(self._ready)
            if not is_current(node):
                return node
            self._sorter.done(node)
            self._progress(node, "cached")
            self._refill()
        return None

    def finish(self, node: Any, failure: str | None) -> None:
        if failure is None:
            self._sorter.done(node)
            self._progress(node, "computed")
            return
        self.failures[node] = failure
        self._progress(node, "failed")
        for dependant in nx.descendants(self._graph, node) - self.failures.keys():
            self.failures[dependant] = failure
            self._progress(dependant, "skipped")


def is_current(node: Any) -> bool:
    if node.overwrite or (node.overwrite is None and node.interface.always_run):
        return False
    try:
        return all(node.is_cached())
    except Exception:
        return False  # running the node meets the same error, and reports it


class Plugin:
    """What the mended plugins have in common."""

    def execute(self, graph: Any, progress: Progress) -> dict[Any, str]:
        """Run all that can run. Each node that failed or was skipped maps to the traceback that caused it."""
        raise NotImplementedError

    def close(self) -> None:
        """End any processes that `execute` keeps for the next graph."""

    def run(self, graph: Any, config: Any, updatehash: bool = False) -> None:
        """What ``Workflow.run(plugin=...)`` calls."""
        try:
            failures = self.execute(graph, lambda node, outcome: None)
        finally:
            self.close()
        if failures:
            raise RuntimeError("\n".join(dict.fromkeys(failures.values())))


class Linear(Plugin, LinearPlugin):
    """Everything in this process, one node after another."""

    def execute(self, graph: Any, progress: Progress) -> dict[Any, str]:
        schedule = Schedule(graph, progress)
        while (node := schedule.next()) is not None:
            schedule.finish(node, run_node(node))
        return schedule.failures


class MultiProc(Plugin, MultiProcPlugin):
    """MultiProc's limits on cores and memory, with a loop that wakes when a node ends.

    The stock loop retires `n_procs` nodes per poll, cached ones included, and scans the whole graph each time.
    A MapNode runs whole in one worker.
    """

    def __init__(self, plugin_args: dict[str, Any] | None = None) -> None:
        super().__init__(plugin_args)
        self.pool.shutdown()
        self._idle: list[Worker] = []
        self._busy: dict[Any, tuple[Worker, Any]] = {}

    def execute(self, graph: Any, progress: Progress) -> dict[Any, str]:
        schedule, node = Schedule(graph, progress), None
        while (node := node or schedule.next()) is not None or self._busy:
            if node is not None and self._has_room(node):
                self._start(node)
                node = None
                continue
            for connection in wait(list(self._busy)):
                worker, finished = self._busy.pop(connection)
                schedule.finish(finished, worker.outcome())
                self._idle.append(worker)
        return schedule.failures

    def _has_room(self, node: Any) -> bool:
        """A node that is too large to share the machine runs alone."""
        nodes = [node, *(running for _, running in self._busy.values())]
        cores, memory = sum(node.n_procs for node in nodes), sum(node.mem_gb for node in nodes)
        return not self._busy or (cores <= self.processors and memory <= self.memory_gb)

    def _start(self, node: Any) -> None:
        while self._idle and not self._idle[-1].alive:
            self._idle.pop().close()
        worker = self._idle.pop() if self._idle else Worker()
        self._busy[worker.connection] = worker, node
        worker.start(node)

    def close(self) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            worker.close()
        self._idle, self._busy = [], {}
