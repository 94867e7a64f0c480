"""Atlases on disk: label images, probabilistic maps and coordinate tables."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from connflow.errors import InputError, listing
from connflow.io.bids import as_label, entities_of
from connflow.io.files import beside, fingerprint, stem_of
from connflow.io.images import Image
from connflow.io.regions import MAX_REGIONS, read_regions
from connflow.labeled import Array

TABLE_EXTENSIONS = (".tsv", ".csv", ".txt")
#: The space of published coordinates, which name no particular MNI template.
ANY_MNI = "MNI"


@dataclass(frozen=True)
class Atlas:
    """Where an atlas is, what it is called in file names, and which space it is in."""

    name: str
    path: Path
    labels: Path | None = None
    space: str | None = None
    citation: str | None = None
    """A key of the bibliography."""

    @classmethod
    def at(
        cls, path: Path | str, *, name: str | None = None, labels: Path | None = None, space: str | None = None
    ) -> "Atlas":
        """Whatever is not given is taken from the file's name and from the table beside it."""
        path = Path(path).absolute()
        entities = entities_of(path)
        if labels is None and path.suffix.lower() not in TABLE_EXTENSIONS:
            labels = next(filter(Path.is_file, label_tables(path)), None)
        name = name or as_label(entities.get("atlas") or stem_of(path)) or "atlas"
        return cls(name, path, labels, space or entities.get("space") or entities.get("tpl"))

    @property
    def kind(self) -> Literal["labels", "maps", "spheres"]:
        if self.path.suffix.lower() in TABLE_EXTENSIONS:
            return "spheres"
        return "maps" if Image(self.path).n_volumes > 1 else "labels"

    @property
    def checksum(self) -> str:
        parts = [fingerprint(path) for path in (self.path, self.labels) if path]
        return hashlib.sha256("".join(parts).encode()).hexdigest()[:32]

    def regions(self) -> pd.DataFrame:
        if (kind := self.kind) == "spheres":
            return self.read_spheres()
        return (self.read_maps() if kind == "maps" else self.read_labels())[1]

    def check(self) -> None:
        """Raise `InputError` if the files do not make an atlas."""
        if len(self.regions()) < 2:
            raise InputError(
                f"{self.path} has one region, so it is a mask; connectivity needs an atlas of two or more."
            )

    def check_space(self, space: str | None) -> None:
        """Regridding does not turn one template into another. A series with no space goes by its affine."""
        if space is None:
            return
        if self.space is None and self.kind != "spheres":
            raise InputError(
                f"The series are in the space {space}, but the atlas {self.path} names no space. If it is in "
                f"that space, put space-{space} in its file name, or give its path and space under "
                f"[atlas.{self.name}] in the study file."
            )
        own = self.space or ANY_MNI
        if own.casefold() != space.casefold() and not (own == ANY_MNI and space.upper().startswith(ANY_MNI)):
            raise InputError(
                f"The atlas {self.name} is in the space {own}, but the series are in {space}; "
                "use an atlas in that space, or choose other series with --space."
            )

    def read_spheres(self) -> pd.DataFrame:
        regions = read_regions(self.path)
        if "x" not in regions or not np.isfinite(regions[["x", "y", "z"]].to_numpy()).all():
            raise InputError(f"{self.path} needs x, y and z in millimetres in every row to define spheres.")
        if "radius" in regions and not regions["radius"].dropna().between(0, 50).all():
            raise InputError(f"{self.path}: each radius must be between 0 and 50 mm.")
        return regions

    def read_maps(self) -> tuple[Image, pd.DataFrame]:
        image = Image(self.path)
        regions = self._table(np.arange(1, image.n_volumes + 1))
        if len(regions) != image.n_volumes:
            raise InputError(
                f"{self.labels} has {len(regions)} rows but {self.path.name} has {image.n_volumes} maps; "
                "give one row per map."
            )
        return image, regions

    def read_labels(self) -> tuple[Image, pd.DataFrame, Array, Array]:
        """The image, its regions in order of index, its labelled voxels, and each one's row in the table."""
        image = Image(self.path)
        volume = image.read()
        voxels = np.flatnonzero((volume > 0) | (volume < 0))
        found = volume[voxels].astype(float)
        codes, values = pd.factorize(np.rint(found))
        if not len(voxels) or not np.abs(values[codes] - found).max() < 1e-2:
            raise InputError(
                f"{self.path} does not hold whole-number labels; give a label image, or 4-D probabilistic maps."
            )
        values = values.astype(int)
        regions = self._table(np.sort(values))
        if "index" not in regions:
            raise InputError(f"{self.labels} needs an 'index' column with each region's value in the image.")
        regions = regions[regions["index"] != 0].reset_index(drop=True)
        rows = pd.Index(regions["index"]).get_indexer(values)
        if (rows < 0).any():
            raise InputError(
                f"{self.path} holds the values {listing(sorted(values[rows < 0]))}, which have no row in "
                f"{self.labels}; add them, or use the table that belongs to this image."
            )
        return image, regions, voxels, rows[codes]

    def _table(self, numbers: Array) -> pd.DataFrame:
        if len(numbers) > MAX_REGIONS:
            raise InputError(f"{self.path} has {len(numbers):,} regions; the limit is {MAX_REGIONS:,}.")
        if self.labels is None:
            return pd.DataFrame({"index": numbers, "name": numbers.astype(str)})
        regions = read_regions(self.labels)
        return regions.sort_values("index", ignore_index=True) if "index" in regions else regions


def label_tables(image: Path) -> list[Path]:
    """Where an image's table may lie. TemplateFlow has one table for all resolutions."""
    general = image.with_name(re.sub(r"_res-[A-Za-z0-9]+", "", image.name))
    return [beside(path, extension) for path in (image, general) for extension in (".tsv", ".csv")]
