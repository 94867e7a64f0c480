"""The command as a process of its own, which a test can stop at a chosen moment and then harm."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.helpers import wait_until

NOTE = "stalled"


def stalling_at(pattern):
    """The environment in which a process stops when it is about to finish a matching file."""
    folder = Path(__file__).parent / "stall"
    return {"PYTHONPATH": str(folder), "STALL_AT": pattern, "STALL_NOTE": str(Path(NOTE).absolute())}


def stalled_process():
    wait_until(Path(NOTE).is_symlink)
    return int(Path(NOTE).readlink().name)


@contextmanager
def started(*arguments, environment=None, log="command.log"):
    with Path(log).open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "connflow", *map(str, arguments)],
            env=os.environ | (environment or {}),
            stdout=file,
            stderr=file,
            start_new_session=True,
            # A test run in the background would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def finished(process, status, log="command.log"):
    """What it printed."""
    process.wait(180)
    text = Path(log).read_text()
    assert process.returncode == status and "Traceback" not in text and "Unexpected" not in text, text
    return text


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)
