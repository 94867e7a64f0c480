"""Worker processes. This module is light, so that they can start loading while the command does."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from connflow.errors import InputError

_PRELOAD = ["connflow.study.preload"]


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Spare the garbage collector from walking modules that are there to stay, while loading and ever after."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def set_environment() -> None:
    """For a process of our own, before it loads Nipype and NumPy."""
    os.environ["NIPYPE_NO_ET"] = "1"
    # Work is spread over processes; idle BLAS threads in each would only cost time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _context() -> Any:
    # A plain fork would deadlock once the controller has used OpenMP.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOAD)
    return context


def warm_up() -> None:
    """Start the process that workers are forked from, without waiting for it."""
    from multiprocessing import forkserver

    _context()
    forkserver.ensure_running()


def silence_nipype() -> None:
    for name in ("workflow", "interface", "utils"):
        logging.getLogger(f"nipype.{name}").setLevel(logging.CRITICAL)


def failure_of(message: str) -> str:
    """A node's failure that is no bug, in the form of a traceback."""
    return "".join(traceback.format_exception_only(InputError(message)))


def run_node(node: Any) -> str | None:
    """The traceback, if the node fails."""
    try:
        node.run()
    except Exception:
        return traceback.format_exc()
    return None


def _serve(connection: Connection) -> None:
    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    from numpy import random

    random.seed()  # noqa: NPY002 (each fork starts with the same global generator)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the controller ends its workers itself
    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        while True:
            node = connection.recv()
            silence_nipype()
            connection.send(run_node(node))
    except (EOFError, BrokenPipeError):
        return


class Worker:
    """A process that runs one node at a time. Unlike in a pool, its death takes no other node with it."""

    def __init__(self) -> None:
        context = _context()
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()

    @property
    def alive(self) -> bool:
        return not self.connection.closed and self._process.is_alive()

    def start(self, node: Any) -> None:
        self.connection.send(node)

    def outcome(self) -> str | None:
        """What went wrong with the node, or None."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self.close()
            advice = "perhaps for lack of memory; lower --nprocs and run again"
            return failure_of(f"Its process was killed (exit code {self._process.exitcode}), {advice}.")

    def close(self) -> None:
        self.connection.close()
        if self._process.is_alive():
            self._process.kill()
        self._process.join()
