"""SimTB's images: sources on a disc, mixed into a bright baseline, with Rician noise."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import trim_mean

from connflow.labeled import Array

BASELINE = 800.0
SIGNAL_CHANGE = 0.01
_MAP_NOISE = 0.005
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


@dataclass(frozen=True, eq=False)
class SourceImages:
    """One person's slice. Before noise it is 800 (1 + 0.01 timecourses @ maps) on the disc, and 0 around it."""

    bold: Array
    """Volumes x voxels, with x fastest."""
    maps: Array
    """Sources x voxels."""
    timecourses: Array
    """Volumes x sources: centred, with a range of 1."""
    noise: float
    """The standard deviation of the noise in each of the real and imaginary channels."""


def disc(size: int) -> Array:
    """Per voxel of a square slice: whether it is in the head."""
    return np.abs(_points(size)) <= 1


def source_maps(size: int, shifts: Array, rotations: Array, spreads: Array) -> Array:
    """Sources x voxels, each peaking at 1: ovals, crescents and pairs of spots in turn, on a sunflower spiral.

    Per source, `shifts` is x + iy in voxels, `rotations` is in radians about its centre, and its map is raised to the
    power 1 / `spreads`.
    """
    numbers = np.arange(count := len(shifts))
    centres = 0.85 * np.sqrt((numbers + 0.5) / count) * np.exp(1j * _GOLDEN_ANGLE * numbers) + shifts * 2 / size
    # Long axes lie along the rim, so that the outer sources stay on the disc.
    headings = np.exp(1j * (_GOLDEN_ANGLE * numbers + np.pi / 2 + rotations))
    local = (_points(size) - centres[:, None]) / headings[:, None] * np.sqrt(count)
    along, across, shape = local.real, local.imag, numbers[:, None] % 3
    oval = (along / 0.45) ** 2 + (across / 0.3) ** 2
    crescent = (along / 0.52) ** 2 + ((across - 0.7 * along**2 + 0.15) / 0.22) ** 2
    pair = ((np.abs(along) - 0.42) / 0.24) ** 2 + (across / 0.24) ** 2
    distance = np.where(disc(size), np.choose(shape, [oval, crescent, pair]), np.inf)
    maps: Array = np.exp((distance.min(axis=1, keepdims=True) - distance) / (2 * spreads[:, None]))
    return maps


def source_images(rng: np.random.Generator, maps: Array, signals: Array, head: Array, cnr: float) -> SourceImages:
    """The noise is the trimmed mean of the standard deviations of the voxels in `head`, divided by `cnr`."""
    maps = maps + head * rng.normal(0, _MAP_NOISE, maps.shape)
    timecourses = (signals - signals.mean(axis=0)) / np.ptp(signals, axis=0)
    clean = BASELINE * (head + SIGNAL_CHANGE * timecourses @ maps)
    # SimTB's 30% counts both tails.
    noise = float(trim_mean(clean.std(axis=0, ddof=1)[head], 0.15)) / cnr
    clean += rng.normal(0, noise, clean.shape)
    return SourceImages(np.hypot(clean, rng.normal(0, noise, clean.shape)).astype(np.float32), maps, timecourses, noise)


def _points(size: int) -> Array:
    """Voxel centres as x + iy, in a square from -1 to 1."""
    steps = (2 * np.arange(size) + 1) / size - 1
    return (steps + 1j * steps[:, None]).ravel()
