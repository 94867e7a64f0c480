"""A job of a cluster plugin works only while its ticket exists.

Jobs outlive a controller that was killed. The next command takes their tickets away, and waits until they have let go,
so that two processes never work on one node.
"""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from connflow.errors import InputError
from connflow.io.files import write_bytes
from connflow.study.locks import try_lock

_TICKET, _RUNNING = "ticket", "running"
#: A network file system may show a deleted file for a minute more.
_PATIENCE = 120


def jobs_folder(work: Path) -> Path:
    return work / "jobs"


def issue_ticket(folder: Path, owners: Iterable[str]) -> None:
    write_bytes(folder / _TICKET, "\n".join(sorted(owners)).encode())


def revoke_ticket(folder: Path) -> None:
    (folder / _TICKET).unlink(missing_ok=True)


@contextmanager
def holding_ticket(folder: Path) -> Iterator[None]:
    """For the job. Its process ends as soon as the ticket is gone."""

    def leave_if_revoked() -> None:
        if not (folder / _TICKET).exists():
            os._exit(0)

    def watch() -> None:
        while True:
            time.sleep(0.5)
            leave_if_revoked()

    leave_if_revoked()
    with (folder / _RUNNING).open("a") as file:
        try_lock(file, wait=True)
        leave_if_revoked()
        threading.Thread(target=watch, daemon=True).start()
        yield


def recall_jobs(work: Path, owners: set[str]) -> None:
    """End the jobs that an earlier command left working on `owners`: names of workflows that the caller has claimed."""
    folders = []
    for ticket in jobs_folder(work).glob(f"*/{_TICKET}"):
        with suppress(FileNotFoundError):  # another command's job has just ended
            if owners.intersection(ticket.read_text().split()):
                revoke_ticket(ticket.parent)
                folders.append(ticket.parent)
    deadline = time.monotonic() + _PATIENCE
    for folder in folders:
        with (folder / _RUNNING).open("a") as file:
            while try_lock(file) is False:
                if time.monotonic() > deadline:
                    raise InputError(f"A job of an earlier command still works in {folder}; cancel it, and run again.")
                time.sleep(0.1)
