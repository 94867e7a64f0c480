"""SHA-256 of whole files, as ``sha256sum`` gives it: alone, or on the way while a file is read."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from connflow.io.files import reading

_CHUNK = 2**20


def _named(digest: Any) -> str:
    return f"sha256:{digest.hexdigest()}"


def checksum_of(content: bytes) -> str:
    return _named(hashlib.sha256(content))


def file_checksum(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return _named(hashlib.file_digest(file, "sha256"))


class HashedFile(io.RawIOBase):
    """A file to read from start to end. A thread reads and hashes one chunk ahead, while the caller inflates."""

    def __init__(self, path: Path) -> None:
        self._thread, self._digest = ThreadPoolExecutor(1), hashlib.sha256()
        self._file: Any = io.BytesIO()  # close() runs even if opening fails
        self._file = path.open("rb", buffering=0)
        self._left = memoryview(b"")
        self._ahead = self._thread.submit(self._fetch)

    def _fetch(self) -> bytes:
        self._digest.update(chunk := self._file.read(_CHUNK))
        return chunk

    def _advance(self) -> bool:
        if chunk := self._ahead.result():
            self._left, self._ahead = memoryview(chunk), self._thread.submit(self._fetch)
        return bool(chunk)

    def readinto(self, buffer: Any) -> int:
        target, filled = memoryview(buffer), 0
        while filled < len(target) and (self._left or self._advance()):
            size = min(len(target) - filled, len(self._left))
            target[filled : filled + size], self._left = self._left[:size], self._left[size:]
            filled += size
        return filled

    def checksum(self) -> str:
        """Of the whole file; what is left of it is read now."""
        while self._advance():
            pass
        return _named(self._digest)

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()
        super().close()
