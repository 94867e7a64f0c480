"""NIfTI images, read one volume at a time so that memory does not grow with their length."""

import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import nibabel as nb
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from connflow.errors import InputError
from connflow.io.checksums import HashedFile
from connflow.labeled import Array

MAX_VOXELS = 100_000_000
MAX_VOLUMES = 20_000
_BLOCK_VOLUMES = 8
#: Inflating is a sixth faster when what goes in, and what comes out, both stay in the CPU's cache.
_PIECE = 2**17
_DAMAGE: Any = (OSError, EOFError, ValueError, zlib.error, isal_zlib.error, ImageFileError, HeaderDataError)


class Image:
    """A 3-D or 4-D image. Voxels are numbered as the file stores them: x fastest."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.checksum: str | None = None
        """Of the file, once `blocks` has hashed it."""
        if not self.path.is_file():
            raise InputError(f"{self.path} does not exist; check the path.")
        with self._reading():
            image: Any = nb.load(self.path)
        if not isinstance(image, nb.Nifti1Image) or len(image.shape) not in (3, 4):
            raise InputError(f"{self.path} is not a 3-D or 4-D NIfTI volume; give a .nii or .nii.gz file.")
        self.shape: tuple[int, ...] = tuple(map(int, image.shape[:3]))
        self.n_volumes = int(image.shape[3]) if len(image.shape) == 4 else 1
        self.n_voxels = self.shape[0] * self.shape[1] * self.shape[2]
        self.affine = np.asarray(image.affine)
        self._header: Any = image.header
        self._data = cast("Any", image.dataobj)
        if not (0 < self.n_voxels <= MAX_VOXELS and 0 < self.n_volumes <= MAX_VOLUMES):
            raise InputError(
                f"{self.path} has the shape {image.shape}; the limits are {MAX_VOXELS:,} voxels "
                f"and {MAX_VOLUMES:,} volumes."
            )
        if self._data.dtype.kind not in "fiu" or not abs(np.linalg.det(self.affine)) > 0:
            raise InputError(f"{self.path} needs real-valued voxels and an invertible affine; mend its header.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise InputError(
                f"{self.path} is damaged, cut short or not NIfTI ({error}); copy or make it again."
            ) from None

    @property
    def header_repetition_time(self) -> float:
        unit = {"msec": 1e-3, "usec": 1e-6}.get(self._header.get_xyzt_units()[1], 1.0)
        return float(self._header["pixdim"][4]) * unit

    def check_is_series(self) -> None:
        if self.n_volumes < 2:
            raise InputError(f"{self.path} is a single volume; give a 4-D series.")

    def check_same_grid(self, other: "Image") -> None:
        if self.shape != other.shape or not np.allclose(self.affine, other.affine, atol=1e-2):
            raise InputError(
                f"{other.path} {other.shape} is not on the grid of {self.path.name} {self.shape}: their "
                "shapes or affines differ. Give the mask that belongs to this series."
            )

    def _stored(self, hashed: bool = False) -> Iterator[Array]:
        """Each volume, flat and unscaled, in one buffer that the next volume overwrites."""
        buffer = np.empty(self.n_voxels, self._data.dtype)
        content = buffer.view(np.uint8)
        pieces = [content[start : start + _PIECE] for start in range(0, len(content), _PIECE)]
        with self._reading(), HashedFile(self.path) if hashed else self.path.open("rb", buffering=0) as raw:
            # The reader behind igzip.open, which itself would add a copy and larger buffers.
            file: Any = isal_zlib._GzipReader(cast("Any", raw), _PIECE) if self.path.suffix.lower() == ".gz" else raw
            file.read(self._data.offset)
            for volume in range(self.n_volumes):
                if sum(map(file.readinto, pieces)) != len(content):
                    raise EOFError(f"it ends in volume {volume + 1} of {self.n_volumes}")
                yield buffer
            file.read(2**20)  # gzip checks its CRC only on reaching the end
            if isinstance(raw, HashedFile):
                self.checksum = raw.checksum()

    def _scaled(self, values: Array) -> Array:
        if (self._data.slope, self._data.inter) == (1, 0):
            return values
        return values * np.float64(self._data.slope) + np.float64(self._data.inter)

    def volumes(self) -> Iterator[Array]:
        """Each volume, flat. Copy what you keep: the buffer is reused."""
        return map(self._scaled, self._stored())

    def read(self) -> Array:
        """The only volume, flat."""
        if self.n_volumes != 1:
            raise InputError(f"{self.path} has {self.n_volumes} volumes where a 3-D image is needed.")
        (volume,) = self.volumes()
        return volume

    def blocks(self, voxels: Array, *, hashed: bool = False) -> Iterator[Array]:
        """A few volumes x `voxels` at a time, as float64 with each voxel's values side by side."""
        gathered = np.empty((_BLOCK_VOLUMES, len(voxels)), self._data.dtype)
        block = np.empty(gathered.shape, order="F")
        for number, volume in enumerate(self._stored(hashed), 1):
            rows = (number - 1) % _BLOCK_VOLUMES + 1
            np.take(volume, voxels, out=gathered[rows - 1], mode="clip")
            if rows == _BLOCK_VOLUMES or number == self.n_volumes:
                block[:rows] = gathered[:rows]
                yield self._scaled(block[:rows])


class SpilledSeries:
    """Volumes x voxels on disk: written by blocks of volumes, read back by ``[:, start:stop]``."""

    def __init__(self, folder: Path, n_voxels: int) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._n_voxels = n_voxels
        self._lengths: list[int] = []

    def close(self) -> None:
        self._file.close()

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self._lengths), self._n_voxels

    def recording(self, blocks: Iterable[Array], columns: Array | slice) -> Iterator[Array]:
        """Pass the blocks on, and keep the given columns of each in place of anything kept before."""
        self._file.seek(0)
        self._lengths.clear()
        for block in blocks:
            self._file.write(np.ascontiguousarray(block.T[columns], np.float32).data)
            self._lengths.append(len(block))
            yield block
        self._file.flush()

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        start, stop, _ = key[1].indices(self._n_voxels)
        values, row = np.empty((self.shape[0], stop - start), np.float32), 0
        # Plain reads: the pages of a memory map would count as this process's memory.
        for length in self._lengths:
            offset = 4 * (row * self._n_voxels + start * length)
            content = os.pread(self._file.fileno(), 4 * length * (stop - start), offset)
            values[row : row + length] = np.frombuffer(content, np.float32).reshape(-1, length).T
            row += length
        return values[key[0]]


def image_bytes(values: Array, affine: Array, repetition_time: float | None = None) -> bytes:
    """The content of a ``.nii.gz`` file."""
    image = nb.Nifti1Image(values, affine)
    image.header.set_xyzt_units("mm", "sec")
    if repetition_time:
        image.header.set_zooms((*image.header.get_zooms()[:3], repetition_time))
    return igzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
