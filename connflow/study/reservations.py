"""Telling a group step's nodes what memory and time they need, and may take, from the files that they will read."""

from pathlib import Path
from typing import Any

from connflow.io.arrays import load_array
from connflow.study.cluster.schedulers import SCHEDULERS
from connflow.study.resources import LARGEST_REQUEST_MB, PROCESS_GB, Cost, joint_cost, table_cost, windows_cost
from connflow.study.settings import Execution
from connflow.study.steps import StudyStep
from connflow.workflows.analysis import Need


def table_cost_of(paths: list[str]) -> Cost:
    size = Path(paths[0]).stat().st_size
    return table_cost(len(paths), size * (5 if paths[0].endswith(".npz") else 1))  # as if it were text


def reserve(workflow: Any, step: StudyStep, need: Need, paths: list[str], execution: Execution, n_threads: int) -> None:
    limit = execution.mem_mb or (LARGEST_REQUEST_MB if execution.plugin in SCHEDULERS else None)
    if limit and execution.plugin == "MultiProc":  # the controller and the idle workers have their share
        limit = max(limit - round(n_threads * PROCESS_GB * 1024), limit // 2, 1)
    if need.as_table:
        cost = table_cost_of(paths)
    elif step.sources[0][2].kind == "windows":
        cost = windows_cost(sum(Path(path).stat().st_size for path in paths) / 4, 1, limit)
    else:
        n_rows, n_regions = load_array(paths[0]).shape[-2:]
        cost = joint_cost(step, len(paths), n_rows, n_regions, n_threads, limit)
    for node in workflow._get_all_nodes():
        node._mem_gb, node.seconds = cost
        if limit and "mem_mb" in node.inputs.trait_names():
            node.inputs.mem_mb = limit
