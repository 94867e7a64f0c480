import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from nipype import MapNode

from connflow.study.executor import Executor
from connflow.study.plugins import MultiProc
from connflow.study.settings import Execution
from connflow.workflows.engine import Step, Workflow
from tests.helpers import has_ended, wait_until
from tests.study.extra_analyses import Act

ROOT = Path(__file__).parents[2]


def execute(tmp_path, acts, links=(), mem_gb=0.1, **settings):
    nodes = {name: Step(Act(act=act), name=name, mem_gb=mem_gb) for name, act in acts.items()}
    workflow = Workflow(name="test")
    workflow.add_nodes(list(nodes.values()))
    for source, target in links:
        workflow.connect(nodes[source], "value", nodes[target], "after")
    with closing(Executor(Execution(**{"nprocs": 2} | settings), tmp_path)) as executor:
        failures = executor.run([workflow], "Test")
    values = {name: node.result.outputs.value for name, node in nodes.items() if node not in failures}
    return {node.name: reason for node, reason in failures.items()}, values, executor.counts


def test_a_killed_worker_fails_only_its_own_node_and_what_follows_it(tmp_path):
    acts = {"beside": "wait", "killed": "die", "child": "", "later": "wait", "last": ""}
    failures, values, _ = execute(tmp_path, acts, [("killed", "child"), ("later", "last")])
    assert set(failures) == {"killed", "child"} and "was killed (exit code -9)" in failures["child"]
    assert set(values) == {"beside", "later", "last"}


@pytest.mark.parametrize("plugin", ["MultiProc", "Linear"])
def test_a_bug_gives_one_line_and_a_crash_file(tmp_path, plugin):
    failures, values, _ = execute(tmp_path, {"buggy": "raise", "fine": ""}, plugin=plugin)
    (crash,) = (tmp_path / "crashes").iterdir()
    assert failures == {"buggy": f"Unexpected error: KeyError: 'a bug' (details in {crash})."} and "fine" in values


def test_cores_and_memory_decide_what_runs_at_once(tmp_path):
    for folder, options, together in [("a", {}, True), ("b", {"nprocs": 1}, False), ("c", {"mem_mb": 1500}, False)]:
        _, values, _ = execute(tmp_path / folder, {"one": "wait", "two": "wait"}, mem_gb=1, **options)
        starts, ends, draws = zip(*values.values(), strict=True)
        assert (max(starts) < min(ends)) == together
        assert draws[0] != draws[1]


def test_cached_nodes_need_no_worker(tmp_path, monkeypatch):
    acts, links = dict.fromkeys("abc", ""), [("a", "b"), ("b", "c")]
    execute(tmp_path, acts, links)
    monkeypatch.setattr("connflow.study.plugins.Worker", None)
    assert execute(tmp_path, acts, links)[2] == {"cached": 3}


def test_a_map_node_that_cannot_expand_does_not_end_in_a_normal_return(tmp_path):
    node = MapNode(Act(), iterfield=["act"], name="empty")
    node.inputs.act = []
    workflow = Workflow(name="test", base_dir=str(tmp_path))
    workflow.add_nodes([node])
    with pytest.raises(RuntimeError, match="was not set"):
        workflow.run(plugin=MultiProc({"n_procs": 1}))


def test_workers_end_with_a_killed_controller(tmp_path):
    script = f"""
from connflow.study.plugins import MultiProc
from connflow.workflows.engine import Step, Workflow
from tests.study.extra_analyses import Act
workflow = Workflow(name="test", base_dir=".")
workflow.add_nodes([Step(Act(act="hang", log={str(tmp_path / "pid")!r}), name="hang")])
workflow.run(plugin=MultiProc())
"""
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT)}) as controller:
        try:
            wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        finally:
            controller.kill()
    wait_until(lambda: has_ended(Path("pid").read_text()))
