"""One pass over a BOLD series, shared by every atlas and by CompCor."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from connflow.errors import InputError
from connflow.interfaces.base import InputSpec, Interface, from_inputs, input_file, parameters_of, traits
from connflow.io.confounds import read_confounds
from connflow.io.images import Image, SpilledSeries
from connflow.labeled import Array, LabeledArray
from connflow.methods.compcor import TISSUE_MASKS, CompCor
from connflow.methods.denoising import Denoising
from connflow.methods.grids import Grid, Mask, Resampler, signal_voxels

#: The settings of `Denoising` that decide which volumes CompCor sees.
CENSORING = ("dummy_scans", "fd_thresh")
_MASK_VOLUMES = 5


@parameters_of(CompCor)
@parameters_of(Denoising, only=CENSORING)
class SeriesInputSpec(InputSpec):
    bold = input_file("4-D NIfTI series.", mandatory=True)
    mask = input_file("Brain mask on the series' grid. Without one, a generous mask is computed.")
    wm_mask = input_file("White-matter mask or probability map, in the series' space.")
    csf_mask = input_file("CSF mask or probability map, in the series' space.")
    confounds = input_file("Confounds table; tells CompCor which volumes are dropped or censored.")
    repetition_time = traits.Float(desc="In seconds; CompCor needs it.")


def grid_of(image: Image) -> Grid:
    return Grid(image.shape, image.affine)


class SeriesReader:
    """Gives the masked series in blocks, and on the way keeps on disk the voxels that CompCor needs."""

    def __init__(self, interface: Interface, folder: Path, *, compcor: bool, whole_mask: bool) -> None:
        self._interface = interface
        self.image = Image(interface.inputs.bold)
        self.image.check_is_series()
        self._method = from_inputs(CompCor, interface.inputs) if compcor else None
        given = interface._read("mask", Image)
        brain = self._brain(given)
        # A computed mask is only a guess, so it does not cut into tissue masks that the user drew.
        tissues = self._tissues(brain if given else np.ones_like(brain)) if self._method else {}
        in_tissue = np.logical_or.reduce([np.zeros_like(brain), *tissues.values()])
        temporal = bool(self._method and self._method.temporal)
        voxels = np.flatnonzero(in_tissue | brain if whole_mask or temporal else in_tissue)
        self.mask = Mask(grid_of(self.image), voxels)
        self._for_compcor = np.ones(len(voxels), bool) if temporal else in_tissue[voxels]
        self._members = {name: tissue[voxels[self._for_compcor]] for name, tissue in tissues.items()}
        self._spill = SpilledSeries(folder, int(self._for_compcor.sum())) if compcor else None

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def _brain(self, mask: Image | None) -> Array:
        if mask is None:
            brain = signal_voxels(np.array([volume.copy() for volume in islice(self.image.volumes(), _MASK_VOLUMES)]))
        else:
            self.image.check_same_grid(mask)
            brain = mask.read() > 0
        if not brain.any():
            raise InputError(f"{(mask or self.image).path} is empty: it has no voxel above zero.")
        return brain

    def _tissues(self, allowed: Array) -> dict[str, Array]:
        assert self._method
        tissues, grid = {}, grid_of(self.image)
        for name, role in TISSUE_MASKS.items():
            if image := self._interface._read(role, Image):
                probability = np.nan_to_num(image.read().astype(np.float32))
                tissues[name] = np.zeros_like(allowed)
                resample = Resampler(Mask(grid, np.flatnonzero(allowed)), grid_of(image))
                sampled = resample(probability, np.flatnonzero(probability != 0))
                tissues[name][allowed] = sampled >= self._method.tissue_threshold - 1e-6
        return tissues

    def with_compcor(self, wanted: Array) -> Array:
        """The voxels of the mask to read: those that are `wanted`, and those that CompCor needs."""
        return wanted | self._for_compcor

    def blocks(self, read: Array, *, hashed: bool = False) -> Iterator[Array]:
        """Of the voxels from `with_compcor`."""
        blocks, spilled = self.image.blocks(self.mask.voxels[read], hashed=hashed), self._for_compcor[read]
        if self._spill is None:
            return blocks
        return self._spill.recording(blocks, slice(None) if spilled.all() else np.flatnonzero(spilled))

    def compcor(self) -> LabeledArray | None:
        """From the pass that was made, or else from one made now."""
        if not (self._method and self._spill):
            return None
        seconds = self._interface._value("repetition_time", 0)
        if not seconds > 0:
            raise InputError("CompCor needs the repetition_time, in seconds; image headers are not trusted for it.")
        confounds = self._interface._read("confounds", read_confounds)
        n_dropped, kept = from_inputs(Denoising, self._interface.inputs).volumes(confounds, self.image.n_volumes)
        if not self._spill.shape[0]:
            deque(self.blocks(self._for_compcor), maxlen=0)
        return self._method.compute(
            self._spill, repetition_time=seconds, tissues=self._members, n_dropped=n_dropped, kept=kept
        )
