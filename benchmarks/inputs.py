"""Synthetic inputs of the size that fMRIPrep writes at 2 mm."""

import gzip
import io
import shutil
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

SHAPE, N_VOLUMES, REPETITION_TIME = (97, 115, 97), 200, 2.0
LONG = 6  # the long series repeats the usual one this many times
N_RUNS = 8
AFFINE = np.array([[2, 0, 0, -96.5], [0, 2, 0, -132.5], [0, 0, 2, -78.5], [0, 0, 0, 1.0]])
# DiFuMo has a grid of its own, so its maps have to be interpolated.
MAP_SHAPE = (104, 123, 104)
MAP_AFFINE = np.array([[2, 0, 0, -96.0], [0, 2, 0, -132.0], [0, 0, 2, -78.0], [0, 0, 0, 1.0]])
MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]


def _depth(shape, affine):
    points = nb.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    return points, np.linalg.norm((points - [0, -18, 12]) / [72, 90, 68], axis=-1)


def _save(path, values, affine=AFFINE):
    nb.Nifti1Image(values, affine).to_filename(path)


def _header(n_volumes):
    header = nb.Nifti1Image(np.zeros((1, 1, 1, 1), np.float32), AFFINE).header
    header.set_data_shape((*SHAPE, n_volumes))
    header.set_zooms((2, 2, 2, REPETITION_TIME))
    header.set_xyzt_units("mm", "sec")
    header.set_slope_inter(1, 0)
    header["vox_offset"] = 352
    buffer = io.BytesIO()
    header.write_to(buffer)
    return gzip.compress(buffer.getvalue().ljust(352, b"\0"))


def _write_series(folder, depth, rng):
    """Compressed by zlib, as nibabel would. Gzip members can be joined, so the long series is not compressed again."""
    brain = (depth < 1).ravel(order="F")
    level = np.where(brain, 1000, 50).astype(np.float32)
    loadings = (rng.normal(size=(8, brain.size)) * brain * np.linspace(12, 3, 8)[:, None]).astype(np.float32)
    body = folder / "body.gz"
    with gzip.open(body, "wb", compresslevel=1) as file:
        for _ in range(N_VOLUMES):
            noise = 10 * rng.standard_normal(brain.size, np.float32)
            file.write((level + noise + rng.standard_normal(8, np.float32) @ loadings).tobytes())
    for name, repeats in (("bold", 1), ("long", LONG)):
        with (folder / f"{name}.nii.gz").open("wb") as file:
            file.write(_header(N_VOLUMES * repeats))
            for _ in range(repeats):
                with body.open("rb") as part:
                    shutil.copyfileobj(part, file)
    body.unlink()


def _write_atlases(folder, points, depth, rng):
    cortex = (depth < 1) & (depth > 0.75)
    for size in (100, 200, 400):
        labels = np.zeros(SHAPE, np.int16)
        labels[cortex] = KDTree(rng.choice(points[cortex], size, replace=False)).query(points[cortex])[1] + 1
        _save(folder / f"atlas-{size}_dseg.nii.gz", labels)
    points, depth = _depth(MAP_SHAPE, MAP_AFFINE)
    inside = points[depth < 1]
    distance = np.stack([np.linalg.norm(inside - centre, axis=1) for centre in rng.choice(inside, 64)], axis=1)
    blobs = np.maximum(1 - distance / 28, 0)
    for name, values in (("maps", blobs), ("dense", blobs + 0.02 * rng.normal(size=blobs.shape))):
        maps = np.zeros((*MAP_SHAPE, 64), np.float32)
        maps[depth < 1] = values
        _save(folder / f"atlas-{name}_probseg.nii.gz", maps, MAP_AFFINE)


def prepare(folder: Path) -> None:
    """Write the inputs, about 5.5 GB, unless they are there."""
    if (folder / "manifest.tsv").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    points, depth = _depth(SHAPE, AFFINE)
    for name, voxels in (("mask", depth < 1), ("wm", (depth > 0.25) & (depth < 0.505)), ("csf", depth < 0.22)):
        _save(folder / f"{name}.nii.gz", voxels.astype(np.uint8))
    _save(folder / "tissue.nii.gz", (((depth > 0.25) & (depth < 0.505)) | (depth < 0.22)).astype(np.uint8))
    _write_atlases(folder, points, depth, rng)
    _write_series(folder, depth, rng)
    for name, length in (("bold", N_VOLUMES), ("long", N_VOLUMES * LONG)):
        motion = pd.DataFrame(rng.normal(size=(length, 6)).cumsum(axis=0) * 2e-4, columns=MOTION)
        motion = motion.join(motion.diff().bfill().add_suffix("_derivative1"))
        motion.join((motion**2).add_suffix("_power2")).to_csv(folder / f"{name}_confounds.tsv", sep="\t", index=False)
    rows = []
    for number in range(1, N_RUNS + 1):
        (folder / f"run{number}.nii.gz").unlink(missing_ok=True)
        (folder / f"run{number}.nii.gz").hardlink_to(folder / "bold.nii.gz")
        rows.append((number, f"run{number}.nii.gz", "mask.nii.gz", "bold_confounds.tsv", REPETITION_TIME))
    columns = ["participant_id", "bold", "mask", "confounds", "repetition_time"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "manifest.tsv", sep="\t", index=False)
