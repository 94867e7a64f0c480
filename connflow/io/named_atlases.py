"""Atlases by name: images from TemplateFlow, and the coordinates that ship with nilearn."""

import os
from pathlib import Path
from typing import Any

import pandas as pd
from platformdirs import user_cache_dir

from connflow.errors import InputError
from connflow.io.atlases import ANY_MNI, Atlas, label_tables
from connflow.io.tables import write_table

DEFAULT_ATLAS = "Schaefer200"
SPACES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")

_SIZES = (100, 200, 300, 400, 500, 600, 800, 1000)
_IMAGES = {
    **{f"Schaefer{n}": ("Schaefer2018", f"{n}Parcels7Networks", "dseg", "schaefer2018") for n in _SIZES},
    **{f"Schaefer{n}x17": ("Schaefer2018", f"{n}Parcels17Networks", "dseg", "schaefer2018") for n in _SIZES},
    **{f"DiFuMo{n}": ("DiFuMo", f"{n}dimensions", "probseg", "dadi2020") for n in (64, 128, 256, 512, 1024)},
}
_COORDINATES = {"Power264": "power2011", "Seitzman300": "seitzman2020", "Dosenbach160": "dosenbach2010"}
NAMES = (*_IMAGES, *_COORDINATES)


def known_name(text: str) -> str | None:
    return next((name for name in NAMES if name.casefold() == text.casefold()), None)


def named_atlas(name: str, space: str, *, folder: Path, download: bool) -> Atlas:
    """Find an atlas, fetching it if need be and allowed. Coordinate tables are written to `folder`."""
    if name in _COORDINATES:
        path = folder / f"atlas-{name}.tsv"
        write_table(path, _coordinates(name))
        return Atlas(name, path, None, ANY_MNI, _COORDINATES[name])
    if space not in SPACES:
        raise InputError(
            f"TemplateFlow has {name} in {' and '.join(SPACES)}, but the data are in {space}; "
            "choose one of those with --space, or give the path of an atlas in your space."
        )
    image, table = _cached(name, space)
    if not (image and table) and download:
        _download(name, space, with_image=image is None)
        image, table = _cached(name, space)
    if not (image and table):
        raise InputError(_not_here(name, space, "has not been downloaded"))
    return Atlas(name, image, table, space, _IMAGES[name][3])


def templateflow_home() -> Path:
    return Path(os.environ.get("TEMPLATEFLOW_HOME", user_cache_dir("templateflow"))).absolute()


def _not_here(name: str, space: str, what: str) -> str:
    return (
        f"The atlas {name} {what} to {templateflow_home()}. On a machine with internet access, run "
        f"`connflow fetch {name} --space {space}`; or use an atlas that needs no download, such as Power264."
    )


def _paths(name: str, space: str) -> list[Path]:
    atlas, desc, suffix, _ = _IMAGES[name]
    return [
        templateflow_home() / f"tpl-{space}" / f"tpl-{space}_res-{res}_atlas-{atlas}_desc-{desc}_{suffix}.nii.gz"
        for res in ("02", "01", "03")
    ]


def _cached(name: str, space: str) -> tuple[Path | None, Path | None]:
    """Looked up by file name, since TemplateFlow's own client takes seconds to index its folder."""

    def first_filled(paths: list[Path]) -> Path | None:
        # An empty file is TemplateFlow's placeholder for one that it has not fetched.
        return next((path for path in paths if path.is_file() and path.stat().st_size), None)

    images = _paths(name, space)
    image = first_filled(images)
    return image, first_filled(label_tables(image or images[0]))


def _client() -> Any:
    from templateflow.client import TemplateFlowClient

    return TemplateFlowClient(templateflow_home())


def _download(name: str, space: str, *, with_image: bool) -> None:
    atlas, desc, suffix, _ = _IMAGES[name]
    target = _paths(name, space)[0]
    try:
        client = _client()
        client.cache.update(local=True, overwrite=False, silent=True)  # the tables ship with the client
        if with_image:
            try:
                client.get(space, resolution=2, atlas=atlas, desc=desc, suffix=suffix, extension=".nii.gz")
            except BaseException:
                if target.is_file():
                    target.write_bytes(b"")  # half a download must not pass for the atlas
                raise
    except (OSError, RuntimeError) as error:
        raise InputError(_not_here(name, space, f"could not be downloaded ({type(error).__name__})")) from None


def _coordinates(name: str) -> pd.DataFrame:
    from nilearn import datasets

    if name == "Power264":
        atlas = datasets.fetch_coords_power_2011()
        extra = {"name": [f"Power_{number}" for number in atlas.rois["roi"]]}
    elif name == "Dosenbach160":
        atlas = datasets.fetch_coords_dosenbach_2010(ordered_regions=False)
        extra = {"name": list(atlas.labels), "network": list(atlas.networks)}
    else:
        atlas = datasets.fetch_coords_seitzman_2018(ordered_regions=False)
        names = [f"{region}_{number}" for number, region in enumerate(atlas.regions, 1)]
        extra = {"name": names, "network": list(atlas.networks), "radius": list(atlas.radius)}
    return atlas.rois[["x", "y", "z"]].reset_index(drop=True).assign(**extra)
