"""Timing a contender in a fresh process with one thread."""

import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
ENVIRONMENT = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NIPYPE_NO_ET"], "1")


def peak_megabytes():
    """Linux carries ru_maxrss over from the parent, so the kernel's own mark is read where there is one."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def work(module, name, data, *arguments):
    """What a child process does, in a scratch folder."""
    warnings.simplefilter("ignore")
    call = getattr(importlib.import_module(f"benchmarks.{module}"), name)(Path(data), *arguments)
    start = time.perf_counter()
    result = call()
    Path("timing.json").write_text(json.dumps([time.perf_counter() - start, peak_megabytes()]))
    np.save("result.npy", np.asarray(result, float))


def launch(folder, *command):
    """Wall seconds of a whole Python process."""
    start = time.perf_counter()
    environment = os.environ | ENVIRONMENT | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *map(str, command)], cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - start


def measure(module, name, data, *arguments):
    """Seconds, peak megabytes, and the result."""
    with tempfile.TemporaryDirectory() as folder:
        launch(folder, "-m", "benchmarks.harness", module, name, data, *arguments)
        return *json.loads(Path(folder, "timing.json").read_text()), np.load(Path(folder, "result.npy"))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    work(*sys.argv[1:])
