import os
import shutil
from pathlib import Path

import pytest

from connflow.study.cluster.schedulers import SCHEDULERS
from connflow.study.cluster.settings import Cluster
from tests.helpers import wait_until, write


class Queue:
    """A real scheduler, whose commands note each job that is submitted and can be made to misbehave."""

    def __init__(self, name, monkeypatch):
        self.name, self.scheduler = name, SCHEDULERS[name](Cluster())
        self.submitter, self.asker = {"SLURM": ("sbatch", "squeue"), "SGE": ("qsub", "qstat")}[name]
        self._real = {command: shutil.which(command) for command in (self.submitter, self.asker)}
        self._folder = Path("shims").absolute()
        self._submitted = write(self._folder / "submitted", "")
        self.wrap(self.submitter, "")
        monkeypatch.setenv("PATH", f"{self._folder}:{os.environ['PATH']}")
        monkeypatch.delenv("LOGNAME", raising=False)
        self.options = ["--set", "cluster.poll_interval=0.5"]

    def wrap(self, command, before):
        note = f" | tee -a {self._submitted}" * (command == self.submitter)
        script = f'#!/bin/bash\nset -o pipefail\n{before}\n{self._real[command]} "$@"{note}\n'
        write(self._folder / command, script).chmod(0o755)

    def fail(self, command, times, message):
        count = write(self._folder / f"{command}.count", "")
        self.wrap(command, f"echo >>{count}; [ $(wc -l <{count}) -gt {times} ] || {{ echo {message} >&2; exit 1; }}")

    @property
    def jobs(self):
        """The numbers of this test's jobs."""
        return [line.partition(".")[0] for line in self._submitted.read_text().split()]

    def drain(self):
        wait_until(lambda: not self.scheduler.queue().keys() & set(self.jobs), 400)


@pytest.fixture(params=SCHEDULERS)
def queue(request, monkeypatch, isolated):
    if not os.environ.get("CONNFLOW_TEST_SCHEDULERS"):
        pytest.skip("there is no test scheduler; run .ci/schedulers make test")
    queue = Queue(request.param, monkeypatch)
    yield queue
    queue.scheduler.cancel(queue.jobs[::-1])
