"""File locks, which end with their process however it ends."""

import errno
import fcntl
from typing import IO


def try_lock(file: IO[str], byte: int = 0, *, wait: bool = False) -> bool | None:
    """False if another process has the lock, and None if the file system knows no locks."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            return None
        raise
    return True
