"""Running workflows with a progress bar, and turning a node's traceback into a sentence."""

import errno
import gc
import hashlib
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import networkx as nx
from tqdm import tqdm

from connflow.interfaces.telemetry import no_telemetry
from connflow.io.files import write_bytes
from connflow.study.cluster.plugins import SGE, SLURM
from connflow.study.cluster.settings import Cluster
from connflow.study.plugins import Linear, MultiProc, Plugin
from connflow.study.settings import Execution
from connflow.study.workers import silence_nipype

with no_telemetry():
    from nipype import config as nipype_config
    from nipype.pipeline.engine.utils import generate_expanded_graph, merge_dict

_NODE_SETTINGS = {
    "create_report": False,
    "remove_unnecessary_outputs": False,
    "use_relative_paths": False,
    "stop_on_first_rerun": False,
}
_USER_ERROR = re.compile(r"connflow\.errors\.\w+: (.*)", re.DOTALL)
_NO_SPACE = re.compile(rf"OSError: \[Errno (?:{errno.ENOSPC}|{errno.EDQUOT})\] ([\w ]+)")
_QUEUES = {"SLURM": SLURM, "SGE": SGE}


class Executor:
    def __init__(self, settings: Execution, work: Path, cluster: Cluster | None = None) -> None:
        silence_nipype()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.work, self.n_procs = work, settings.nprocs or (1 if settings.plugin in _QUEUES else cores)
        limits = {"n_procs": self.n_procs} | ({"memory_gb": settings.mem_mb / 1024} if settings.mem_mb else {})
        self._plugin: Plugin
        if settings.plugin in _QUEUES:
            self._plugin = _QUEUES[settings.plugin](cluster or Cluster(), work, settings.mem_mb)
        else:
            self._plugin = Linear() if settings.plugin == "Linear" else MultiProc(limits)
        self.counts: Counter[str] = Counter()

    def close(self) -> None:
        self._plugin.close()

    def run(self, workflows: Iterable[Any], title: str) -> dict[Any, str]:
        """Run the workflows, which are used up. Returns the reason for each node that gave no result."""
        graph = nx.DiGraph()
        for workflow in workflows:
            graph.update(self._flatten(workflow))
        if not graph:
            return {}
        gc.freeze()  # or each collection would walk the whole graph again
        interval = 0.1 if sys.stderr.isatty() else 30
        with tqdm(desc=f"{title:<13}", total=len(graph), unit="step", mininterval=interval, maxinterval=60) as bar:

            def progress(node: Any, outcome: str) -> None:
                self.counts[outcome] += 1
                bar.update()

            failures = self._plugin.execute(graph, progress)
        reasons = {traceback: self._reason(traceback) for traceback in set(failures.values())}
        return {node: reasons[traceback] for node, traceback in failures.items()}

    def _flatten(self, workflow: Any) -> Any:
        """What ``Workflow.run`` does first, without its two deep copies. Small graphs keep the cost linear."""
        workflow._generate_flatgraph()
        graph = generate_expanded_graph(workflow._graph)
        shared = {"execution": dict(nipype_config._sections["execution"]) | _NODE_SETTINGS}
        for node in graph:
            node.config, node.base_dir = merge_dict(shared, node.config or {}), str(self.work)
        workflow._configure_exec_nodes(graph)
        return graph

    def _reason(self, traceback: str) -> str:
        text = traceback.replace("\n\t", "\n").strip()
        if known := _USER_ERROR.search(text[max(0, text.rfind("connflow.errors.")) :]):
            return known[1].strip()
        if full := _NO_SPACE.search(text):
            return f"{full[1]}; make room in the work and output folders, and run the same command again."
        path = self.work / "crashes" / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.txt"
        try:
            write_bytes(path, text.encode())
        except OSError:  # a full disk is a likely cause of the crash itself
            return text.splitlines()[-1].strip()
        return f"Unexpected error: {text.splitlines()[-1].strip()} (details in {path})."
