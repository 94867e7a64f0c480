import gzip
import hashlib
import shutil
from pathlib import Path

import nibabel as nb
import numpy as np
import pytest
from nilearn.maskers import NiftiLabelsMasker, NiftiMapsMasker, NiftiSpheresMasker
from scipy.ndimage import gaussian_filter

from connflow.errors import InputError
from connflow.interfaces import ExtractSignals
from connflow.io.arrays import load_array
from connflow.io.atlases import Atlas
from connflow.io.images import Image
from tests.helpers import AFFINE, save_image, save_table, write

SHAPE = (12, 10, 8)
SERIES = (1000 + 10 * np.random.default_rng(0).normal(size=(*SHAPE, 21))).astype(np.float32)
EVERYTHING = np.ones(SHAPE, np.uint8)
#: Slabs along x with the values 10, 30 and 20.
LABELS = np.broadcast_to(np.repeat([10, 30, 20], 4)[:, None, None], SHAPE).astype(np.int16)
OBLIQUE = np.array([[-2.1, 0.2, 0, 37.3], [0.2, 2.1, 0, -5.2], [0, 0, 2.3, -3.1], [0, 0, 0, 1]])


def extract(atlas=None, series=SERIES, mask=EVERYTHING, **inputs):
    atlas = atlas or save_image("atlas.nii.gz", LABELS)
    inputs.setdefault("bold", save_image("bold.nii.gz", series))
    if mask is not None:
        inputs["mask"] = save_image("mask.nii.gz", mask)
    outputs = ExtractSignals(atlases=[atlas], **inputs).run().outputs
    return load_array(outputs.timeseries[0]), load_array(outputs.coverage[0])["coverage"]


def slab_means(series=SERIES):
    return np.column_stack([np.nanmean(series[value == LABELS], axis=0, dtype=float) for value in (10, 20, 30)])


def test_labels_are_matched_on_index_whatever_the_tables_order():
    write("atlas.tsv", "index\tname\n30\tmiddle\n0\tBackground\n10\tleft\n99\tabsent\n20\tright\n")
    signals, coverage = extract()
    assert list(signals.columns) == ["left", "right", "middle", "absent"]
    np.testing.assert_allclose(signals.values[:, :3], slab_means(), rtol=1e-13)
    assert np.isnan(signals["absent"]).all() and list(coverage) == [1, 1, 1, 0]
    assert signals.metadata["Regions"]["x"] == [4.5, 28.5, 16.5, None]


def test_an_image_value_with_no_row_is_an_error():
    write("atlas.tsv", "index\tname\n10\tleft\n20\tright\n")
    with pytest.raises(InputError, match="values 30, which have no row"):
        extract()


def test_labels_on_another_grid_equal_nilearns():
    labels = np.random.default_rng(0).integers(0, 6, (20, 18, 13)).astype(np.int16)
    atlas, mask = save_image("atlas.nii.gz", labels, OBLIQUE), (SERIES[..., 0] > 995).astype(np.uint8)
    signals, _ = extract(atlas, mask=mask, min_coverage=0)
    expected = NiftiLabelsMasker(atlas, mask_img="mask.nii.gz", standardize=None).fit_transform("bold.nii.gz")
    np.testing.assert_allclose(signals.values, expected, rtol=1e-6)


@pytest.mark.parametrize("floor", [-1, 0.08], ids=["dense", "sparse"])
@pytest.mark.parametrize(("shape", "affine"), [(SHAPE, AFFINE), ((20, 18, 13), OBLIQUE)], ids=["same", "oblique"])
def test_maps_equal_nilearns(shape, affine, floor):
    maps = gaussian_filter(np.random.default_rng(0).normal(size=(*shape, 5)), (1.5, 1.5, 1.5, 0))
    atlas = save_image("maps.nii.gz", np.where(maps > floor, maps, 0).astype(np.float32), affine)
    series = SERIES.astype(float)
    signals, _ = extract(atlas, series, (SERIES[..., 0] > 995).astype(np.uint8), min_coverage=0)
    expected = NiftiMapsMasker(atlas, mask_img="mask.nii.gz", standardize=None).fit_transform("bold.nii.gz")
    np.testing.assert_allclose(signals.values, expected, atol=1e-5 * np.abs(expected).max())


def test_overlapping_spheres_equal_nilearns():
    centres = [(10.0, 10, 10), (13.0, 11, 9), (25.0, 20, 12)]
    signals, _ = extract(save_table("spheres.tsv", dict(zip("xyz", np.transpose(centres), strict=True))), radius=6.5)
    masker = NiftiSpheresMasker(centres, radius=6.5, allow_overlap=True, standardize=None)
    np.testing.assert_allclose(signals.values, masker.fit_transform("bold.nii.gz"), rtol=1e-6)


def test_a_sphere_is_covered_only_as_far_as_it_is_in_the_scan():
    signals, coverage = extract(write("spheres.csv", "x,y,z,radius\n0,9,9,3\n0,0,0,3\n-99,0,0,3\n"), min_coverage=0.6)
    np.testing.assert_allclose(coverage, [6 / 7, 4 / 7, 0])
    assert list(np.isnan(signals.values[0])) == [False, True, True]


@pytest.mark.parametrize("as_maps", [False, True])
def test_coverage_is_measured_against_the_whole_parcel_also_outside_the_scan(as_maps):
    atlas = np.stack([value == LABELS for value in (10, 20, 30)], -1).astype(np.float32) if as_maps else LABELS
    mask = EVERYTHING[:9].copy()
    mask[0] = 0
    signals, coverage = extract(save_image("atlas.nii.gz", atlas), SERIES[:9], mask)
    np.testing.assert_allclose(coverage, [0.75, 0.25, 1])
    assert np.isnan(signals.values[:, 1]).all()
    np.testing.assert_allclose(signals.values[:, 0], SERIES[1:4].mean(axis=(0, 1, 2), dtype=float))


def test_a_parcel_lost_in_resampling_keeps_its_column():
    fine = np.ones((36, 30, 24), np.int16)
    fine[1, 1, 1], fine[20:] = 2, 3
    signals, coverage = extract(save_image("atlas.nii.gz", fine, np.eye(4)))
    assert list(signals.columns) == ["1", "2", "3"] and coverage[1] == 0
    assert list(np.isnan(signals.values).all(axis=0)) == [False, True, False]


def test_empty_and_broken_voxels_are_uncovered_and_left_out_of_means():
    series, expected = SERIES.copy(), SERIES.copy()
    series[0], series[4], series[8, :, :, 17] = 0, np.nan, np.inf
    expected[[0, 4, 8]] = np.nan
    signals, coverage = extract(series=series)
    np.testing.assert_allclose(signals.values, slab_means(expected), rtol=1e-13)
    np.testing.assert_allclose(coverage, 0.75)


def test_a_blank_volume_is_missing_but_spoils_no_voxel():
    series = SERIES.copy()
    series[..., 9] = np.nan
    signals, coverage = extract(series=series)
    assert np.isnan(signals.values[9]).all() and list(coverage) == [1, 1, 1]
    np.testing.assert_allclose(np.delete(signals.values, 9, 0), np.delete(slab_means(), 9, 0))


@pytest.mark.parametrize("offset", [0, 1000], ids=["raw", "centred"])
def test_without_a_mask_the_background_is_left_out(offset):
    series = SERIES - offset
    series[0] = 0 if offset else SERIES[0] / 100
    signals, coverage = extract(series=series, mask=None)
    np.testing.assert_allclose(coverage, [0.75, 1, 1])
    np.testing.assert_allclose(signals.values[:, 0], series[1:4].mean(axis=(0, 1, 2), dtype=float))


@pytest.mark.parametrize(("name", "kind", "order"), [("a.nii", nb.Nifti1Image, ">"), ("a.nii.gz", nb.Nifti2Image, "<")])
def test_scaled_big_endian_and_nifti2_files_read_as_nibabel_does(tmp_path, name, kind, order):
    image = kind(SERIES, AFFINE, kind.header_class(endianness=order))
    image.set_data_dtype(np.int16)
    image.to_filename(name)
    np.testing.assert_allclose(
        extract(bold=tmp_path / name)[0].values, slab_means(nb.load(name).get_fdata()), rtol=1e-12
    )


def test_three_atlases_and_compcor_take_one_pass(monkeypatch):
    read, stored = [], Image._stored

    def counting(image, *options):
        for volume in stored(image, *options):
            read.append(image.path.name)
            yield volume

    monkeypatch.setattr(Image, "_stored", counting)
    atlases = [save_image("a.nii", LABELS), save_image("b.nii", SERIES[..., :2]), write("c.csv", "x,y,z\n9,9,9\n")]
    mask = save_image("mask.nii", EVERYTHING)
    interface = ExtractSignals(bold=save_image("bold.nii.gz", SERIES), mask=mask, wm_mask=mask, atlases=atlases)
    outputs = interface.run(compcor=True, checksum=True, repetition_time=2).outputs
    assert outputs.checksum == "sha256:" + hashlib.sha256(Path("bold.nii.gz").read_bytes()).hexdigest()
    assert len(outputs.timeseries) == 3 and "w_comp_cor_04" in load_array(outputs.compcor).columns
    assert read.count("bold.nii.gz") == 21 + 1  # the first volume once more, for the report's picture


@pytest.mark.parametrize("damage", ["cut", "short", "flipped", "text"])
def test_a_damaged_series_is_refused_by_name(tmp_path, damage):
    content = save_image("broken.nii.gz", SERIES).read_bytes()
    plain = gzip.compress(gzip.decompress(content), compresslevel=0)
    damaged = {
        "cut": content[:-3000],
        "short": gzip.compress(gzip.decompress(content)[:-100]),
        "flipped": plain[:9000] + bytes([plain[9000] ^ 1]) + plain[9001:],
        "text": b"hello",
    }
    (tmp_path / "broken.nii.gz").write_bytes(damaged[damage])
    with pytest.raises(InputError, match=r"broken\.nii\.gz is damaged"):
        extract(bold=tmp_path / "broken.nii.gz")


def test_a_mask_on_another_grid_is_refused():
    with pytest.raises(InputError, match="not on the grid"):
        extract(mask=EVERYTHING[1:])


@pytest.mark.parametrize(
    ("name", "message"),
    [("tpl-MNI152NLin6Asym_dseg.nii", "is in the space MNI152NLin6Asym"), ("mine.nii", "names no space")],
)
def test_an_atlas_of_another_or_no_template_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        extract(save_image(name, LABELS), space="MNI152NLin2009cAsym")


@pytest.mark.parametrize("atlas", ["difumo/*.nii.gz", "smith09/*.nii.gz", "aal/AAL.nii.gz"])
def test_real_atlases_on_a_real_image_equal_nilearns(data, tmp_path, atlas):
    path, bold = (
        next(data.glob(f"atlases/{atlas}")),
        shutil.copy(data / "gift_lowres" / "sub-007_lowres.nii.gz", tmp_path),
    )
    image = nb.load(bold)
    mean = image.get_fdata().mean(axis=-1)
    mask = save_image("brain.nii.gz", (mean > mean.mean()).astype(np.uint8), image.affine)
    outputs = ExtractSignals(bold=bold, mask=mask, atlases=[Atlas.at(path)], min_coverage=0).run().outputs
    signals = load_array(outputs.timeseries[0]).values
    masker = NiftiLabelsMasker if "aal" in atlas else NiftiMapsMasker
    expected = masker(path, mask_img=mask, standardize=None).fit_transform(
        nb.Nifti1Image(image.get_fdata(), image.affine)
    )
    signals, expected = signals[:, np.isfinite(signals[0])], expected[:, expected.std(axis=0) > 1e-6]
    np.testing.assert_allclose(signals, expected, atol=1e-5 * np.abs(expected).max())
