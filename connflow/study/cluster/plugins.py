"""Nipype's SLURM and SGE plugins, mended: few jobs, no stale success, and no failure that spreads or goes unnoticed."""

import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import networkx as nx

from connflow.errors import InputError, Stopped
from connflow.interfaces.telemetry import no_telemetry
from connflow.study.cluster.batches import Batch, pack, part_of
from connflow.study.cluster.schedulers import GridEngine, Scheduler, SchedulerError, Slurm
from connflow.study.cluster.settings import Cluster
from connflow.study.plugins import Linear, Plugin, Progress, is_current
from connflow.study.workers import failure_of

with no_telemetry():
    from nipype.pipeline.plugins import SGEPlugin, SLURMPlugin
    from nipype.pipeline.plugins.base import DistributedPluginBase

_SUBMIT_TRIES = 3
#: For how many polls in a row the scheduler may fail to answer: an hour, by default.
_QUERY_TRIES = 240


class _Queueing(Plugin):
    """The stock loop makes a job of each node, asks the scheduler about each, and trusts any result file it finds."""

    scheduler_class: type[Scheduler]

    def __init__(self, settings: Cluster, work: Path, mem_mb: int | None = None) -> None:
        # The stock constructors need LOGNAME, and SGE's already calls qstat.
        DistributedPluginBase.__init__(self)
        self._settings, self._work, self._mem_mb = settings, work, mem_mb
        self._scheduler = self.scheduler_class(settings)
        self._running: dict[str, Batch] = {}
        self._has_started = False
        self._failed_queries = 0

    def execute(self, graph: Any, progress: Progress) -> dict[Any, str]:
        self._graph, self._progress = graph, progress
        self._open: set[Any] = set(graph)
        self._failures: dict[Any, str] = {}
        self._waiting: deque[Batch] = deque()
        self._never_began: list[tuple[Batch, str]] = []
        for node in nx.topological_sort(graph):
            if self._open.isdisjoint(graph.predecessors(node)) and is_current(node):
                self._settle(node, "cached")
        self._enqueue(list(graph))
        asked, pause = time.monotonic(), 0.1
        self._submit()
        while self._running or self._waiting:
            time.sleep(pause)
            before, is_due = set(self._running), time.monotonic() - asked >= self._settings.poll_interval
            if is_due:
                self._ask()
                asked = time.monotonic()
            for number, batch in list(self._running.items()):
                self._follow(number, batch)
            if has_changed := before != set(self._running):
                pause = 0.1
            pause = min(1.2 * pause, self._settings.poll_interval / 3)
            if is_due or has_changed:
                self._submit()
        for batch, reason in self._never_began:
            if not self._has_started:
                raise InputError(f"No job got to work; check cluster.setup and cluster.python. {reason}")
            self._fail(batch.nodes, reason)
        return self._failures

    def close(self) -> None:
        """After an interruption, leave nothing in the queue."""
        for batch in self._running.values():
            batch.clear(keep_log=True)
        self._scheduler.cancel(list(self._running))
        self._running = {}

    def _settle(self, node: Any, outcome: str, failure: str | None = None) -> None:
        if node in self._open:
            self._open.remove(node)
            self._progress(node, outcome)
            if failure:
                self._failures[node] = failure
                for dependant in self._graph.successors(node):
                    self._settle(dependant, "skipped", failure)

    def _enqueue(self, nodes: list[Any]) -> None:
        batches, small = pack(self._graph, [node for node in nodes if node in self._open], self._settings.job_seconds)
        self._waiting += batches
        self._open.difference_update(small)
        self._failures |= Linear().execute(part_of(self._graph, small), self._progress)

    def _submit(self) -> None:
        refusals = 0
        while self._waiting and len(self._running) < self._settings.max_jobs:
            batch = self._waiting[0]
            job = batch.write(self._graph, self._scheduler, self._work, self._mem_mb)
            try:
                self._running[self._scheduler.submit(batch.folder, job)] = batch
                refusals = 0
            except SchedulerError as error:
                batch.clear()
                if self._running:
                    return  # perhaps a limit on jobs, which the end of another will lift
                if (refusals := refusals + 1) < _SUBMIT_TRIES:
                    time.sleep(min(2.0, self._settings.poll_interval))
                    continue
                self._refuse(
                    batch, f"A job was refused. {error} (see [cluster] in the study file, --nprocs and --mem-mb)."
                )
            self._waiting.popleft()

    def _refuse(self, batch: Batch, reason: str) -> None:
        """Until a node has begun, a refusal means that the study is wrong, not a run."""
        if not self._has_started:
            raise InputError(reason) from None
        self._fail(batch.nodes, reason)

    def _fail(self, nodes: list[Any], reason: str) -> None:
        for node in nodes:
            self._settle(node, "failed", failure_of(reason))

    def _ask(self) -> None:
        """A question that fails says nothing of any job."""
        try:
            queue, self._failed_queries = self._scheduler.queue(), 0
        except SchedulerError as error:
            self._failed_queries += 1
            if self._failed_queries == 1:
                print(f"\nThe queue cannot be read; trying again. {error}", file=sys.stderr)
            if self._failed_queries >= _QUERY_TRIES:
                raise Stopped(f"The queue has long been unreadable. {error} Run the same command again.") from None
            return
        for number, batch in list(self._running.items()):
            batch.misses = 0 if number in queue else batch.misses + 1
            if number in queue and (reason := queue[number].stuck):
                self._scheduler.cancel([number])
                self._running.pop(number).clear(keep_log=True)
                self._refuse(
                    batch, f"Job {number} can never start ({reason}); see [cluster] in the study file, and --nprocs."
                )

    def _follow(self, number: str, batch: Batch) -> None:
        for node, outcome, failure in batch.outcomes():
            self._settle(node, outcome, failure)
        self._has_started |= batch.started is not None
        # One miss is not enough: the queue may not list a job yet, and its last words may still be on their way.
        if batch.ended or batch.misses > 1:
            self._running.pop(number).clear(keep_log=not batch.ended)
            if not batch.ended:
                self._mourn(number, batch)

    def _mourn(self, number: str, batch: Batch) -> None:
        """A job died. The node that it was running is to blame, and the others get a new job."""
        if batch.started is None and self._open.issuperset(batch.nodes):
            if batch.is_second_try:
                reason = f"Job {number}, like the one before it, ended before connflow began.{batch.last_words()}"
                self._never_began.append((batch, reason))
            else:
                self._waiting.append(Batch(batch.nodes, is_second_try=True))
            return
        advice = "perhaps at its limit of time or memory; raise cluster.time_limit or --mem-mb, and run again"
        self._fail([batch.started], f"Its job {number} was killed, {advice}.{batch.last_words()}")
        self._enqueue(batch.nodes)


class SLURM(_Queueing, SLURMPlugin):
    scheduler_class = Slurm


class SGE(_Queueing, SGEPlugin):
    scheduler_class = GridEngine
