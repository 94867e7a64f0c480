"""Atomic writes, JSON, and telling whether a file has changed."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from connflow.errors import InputError

#: Files up to this size are fingerprinted whole.
SMALL_FILE = 4 * 2**20
_PIECE = 2**16


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into a message for the user."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist; check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8 CSV or TSV.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}); check the file.") from None


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON ({error}); mend or replace it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object, between {{ and }}.")
    return content


def stem_of(path: Path) -> str:
    """The name without its extension, which may be double (``.nii.gz``)."""
    return Path(path.name.removesuffix(".gz")).stem


def beside(path: Path, extension: str) -> Path:
    return path.with_name(stem_of(path) + extension)


def read_sidecar(path: Path) -> dict[str, Any]:
    sidecar = beside(path, ".json")
    return read_json(sidecar) if sidecar.is_file() else {}


def json_bytes(content: Mapping[str, Any]) -> bytes:
    """One key per line, so that a list of 400 regions takes one line and not 400."""
    lines = (
        f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False, default=_plain)}" for key, value in content.items()
    )
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def write_bytes(path: Path, content: bytes, *, claimed: bool = False) -> None:
    """The file appears whole or not at all, and is left untouched if it already has this content.

    A `claimed` file has no other writer. Its temporary name is then fixed, so a repeat clears what a kill left.
    """
    if holds(path, content):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    tag = uuid.uuid5(uuid.NAMESPACE_URL, path.name) if claimed else uuid.uuid4()
    partial = path.with_name(f".{tag.hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_bytes(path, json_bytes(content))


def fingerprint(path: Path) -> str:
    """A digest of the content, quick enough for thousands of images.

    A large file is sampled at eight places, the end included, where gzip keeps a CRC of everything.
    """
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        if size <= SMALL_FILE:
            digest.update(file.read())
        else:
            for place in range(8):
                file.seek((size - _PIECE) * place // 7)
                digest.update(file.read(_PIECE))
    return digest.hexdigest()[:32]
