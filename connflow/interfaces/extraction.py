"""Regional signals from an image."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from connflow.interfaces.base import (
    Interface,
    OutputSpec,
    Results,
    from_inputs,
    input_file,
    output_file,
    parameters_of,
    traits,
)
from connflow.interfaces.series import SeriesInputSpec, SeriesReader, grid_of
from connflow.io.atlases import Atlas
from connflow.io.bids import entities_of
from connflow.io.regions import region_metadata
from connflow.labeled import Array, LabeledArray
from connflow.methods.extraction import DEFAULT_RADIUS, Extraction
from connflow.methods.grids import Mask
from connflow.methods.regions import RegionWeights, label_weights, map_weights, overlay, sphere_weights


@parameters_of(Extraction)
class _ExtractSignalsInputSpec(SeriesInputSpec):
    atlases = traits.List(
        traits.Either(input_file(), traits.Instance(Atlas)),
        mandatory=True,
        desc="Label images, 4-D maps or coordinate tables; paths, or Atlas objects.",
    )
    space = traits.Str(desc="The series' template. By default the space- in its file name, if any.")
    compcor = traits.Bool(False, usedefault=True, desc="Also compute CompCor, in the same pass.")
    checksum = traits.Bool(False, usedefault=True, desc="Also hash the series' file, in the same pass.")


class _ExtractSignalsOutputSpec(OutputSpec):
    timeseries = traits.List(output_file(), desc="Per atlas: raw volumes x regions signals.")
    coverage = traits.List(output_file(), desc="Per atlas: the covered share of each region.")
    overlay = traits.List(output_file(), desc="Per atlas: slices of the series and the regions, for reports.")
    compcor = output_file("CompCor components, if asked for.")
    checksum = traits.Str(desc="The SHA-256 of the series' file, if asked for.")


class ExtractSignals(Interface):
    """Raw signals of every atlas, and optionally CompCor, from one streamed read of a BOLD series."""

    input_spec = _ExtractSignalsInputSpec
    output_spec = _ExtractSignalsOutputSpec

    def _compute(self, folder: Path) -> Results:
        method = from_inputs(Extraction, self.inputs)
        atlases = [atlas if isinstance(atlas, Atlas) else Atlas.at(atlas) for atlas in self.inputs.atlases]
        space = self._value("space") or entities_of(Path(self.inputs.bold)).get("space")
        for atlas in atlases:
            atlas.check_space(space)

        with closing(SeriesReader(self, folder, compcor=self.inputs.compcor, whole_mask=True)) as reader:
            tables, overlays, extracted = _extract(reader, atlases, method, self.inputs.checksum)
            compcor = reader.compcor()
        if reader.image.checksum:
            self._results["checksum"] = reader.image.checksum
        timeseries, coverages = [], []
        for atlas, regions, (signals, coverage) in zip(atlases, tables, extracted, strict=True):
            names, measure = {"region": pd.Index(regions["name"])}, {"measure": pd.Index(["coverage"])}
            about = {"Atlas": atlas.name, "AtlasChecksum": atlas.checksum, "Space": space}
            metadata = about | {"Regions": region_metadata(regions), "Coverage": coverage.tolist()}
            timeseries.append(LabeledArray(signals, ("volume", "region"), names, metadata))
            coverages.append(LabeledArray(coverage[:, None], ("region", "measure"), names | measure, about))
        return {"timeseries": timeseries, "coverage": coverages, "overlay": overlays, "compcor": compcor}


def _extract(
    reader: SeriesReader, atlases: list[Atlas], method: Extraction, hashed: bool
) -> tuple[list[pd.DataFrame], list[LabeledArray], list[tuple[Array, Array]]]:
    """Per atlas: its regions, its overlay, and its signals with their coverage."""
    tables, weights = [], []
    for atlas in atlases:
        regions, sampled = _sample(atlas, reader.mask, method)
        tables.append(regions if "x" in regions else regions.assign(**dict(zip("xyz", sampled.centres.T, strict=True))))
        weights.append(sampled)
    background = next(reader.image.volumes())
    overlays = [overlay(reader.mask, background, sampled) for sampled in weights]
    read = reader.with_compcor(np.logical_or.reduce([sampled.touches() for sampled in weights]))
    for sampled in weights:
        sampled.narrow(read)
    return tables, overlays, method.compute(lambda: reader.blocks(read, hashed=hashed), weights)


def _sample(atlas: Atlas, mask: Mask, method: Extraction) -> tuple[pd.DataFrame, RegionWeights]:
    if atlas.kind == "labels":
        image, regions, voxels, rows = atlas.read_labels()
        return regions, label_weights(mask, grid_of(image), voxels, rows, len(regions))
    if atlas.kind == "maps":
        image, regions = atlas.read_maps()
        return regions, map_weights(mask, grid_of(image), image.volumes(), image.n_volumes)
    regions = atlas.read_spheres()
    own = regions.get("radius", pd.Series(np.nan, regions.index)).fillna(DEFAULT_RADIUS).to_numpy()
    radii = np.full(len(regions), method.radius) if method.radius else own
    return regions, sphere_weights(mask, regions[["x", "y", "z"]].to_numpy(), radii)
