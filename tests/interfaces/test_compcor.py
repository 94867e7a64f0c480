import nibabel as nb
import numpy as np
import pytest
from nipype.algorithms.confounds import ACompCor, TCompCor

from connflow.errors import InputError
from connflow.interfaces import ComputeCompCor
from connflow.io.arrays import load_array
from tests.helpers import confounds_table, save_image, save_table, tsv

RNG = np.random.default_rng(0)
SERIES = (
    500
    + RNG.normal(size=(16, 16, 12, 100))
    + RNG.normal(size=(16, 16, 12, 6)) * np.linspace(3, 1, 6) @ RNG.normal(size=(6, 100))
)


def masks(wm, csf, brain, affine):
    voxels = {"wm_mask": wm, "csf_mask": csf, "mask": brain, "both": wm | csf}
    return {name: save_image(f"{name}.nii.gz", mask.astype(np.uint8), affine) for name, mask in voxels.items()}


def slabs():
    x = np.indices(SERIES.shape[:3])[0]
    return masks(x < 6, (x > 4) & (x < 9), x >= 0, np.diag([3.0, 3, 3, 1]))


def compute(bold, files, **inputs):
    given = {name: files[name] for name in ("mask", "wm_mask", "csf_mask")}
    return load_array(ComputeCompCor(bold=bold, **{"repetition_time": 2.2} | given | inputs).run().outputs.compcor)


def assert_equal_to_nipype(table, bold, files, dropped=0):
    for prefix, mask in {"w": "wm_mask", "c": "csf_mask", "a": "both", "t": "mask"}.items():
        amount = {"variance_threshold": 0.5} if prefix == "a" else {"num_components": 5}
        reference = (TCompCor if prefix == "t" else ACompCor)(
            realigned_file=bold, mask_files=[files[mask]], pre_filter="cosine", repetition_time=2.2,
            ignore_initial_volumes=dropped, **amount,
        )  # fmt: skip
        expected = tsv(reference.run().outputs.components_file).to_numpy()
        ours = table.to_frame().filter(like=f"{prefix}_comp_cor").to_numpy()
        assert ours.shape == expected.shape
        np.testing.assert_allclose(ours * np.sign((ours * expected).sum(axis=0)), expected, atol=1e-5)


@pytest.mark.parametrize("dropped", [0, 3])
def test_components_equal_nipypes(dropped):
    bold, files = save_image("bold.nii.gz", SERIES.astype(np.float32)), slabs()
    table = compute(bold, files, dummy_scans=dropped)
    assert_equal_to_nipype(table, bold, files, dropped)
    np.testing.assert_allclose(table["white_matter"], SERIES[:6].mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(table["global_signal"], SERIES.mean(axis=(0, 1, 2)))


def test_components_of_a_real_run_equal_nipypes(data):
    bold, parcels = (next(data.glob(f"ds000205_bold/*{kind}.nii.gz")) for kind in ("volreg", "parc"))
    labels = nb.load(parcels).get_fdata()
    files = masks(np.isin(labels, [1, 2]), np.isin(labels, [3, 4, 5]), labels > 0, nb.load(bold).affine)
    assert_equal_to_nipype(compute(bold, files), bold, files)


def test_anatomical_components_do_not_depend_on_computing_the_temporal_ones():
    bold, files = save_image("bold.nii", SERIES), slabs()
    both, alone = compute(bold, files).to_frame(), compute(bold, files, temporal=False).to_frame()
    assert "t_comp_cor_00" not in alone
    np.testing.assert_allclose(alone, both[alone.columns], atol=1e-9)


def test_censored_volumes_do_not_shape_the_components():
    files, confounds, spoilt = slabs(), save_table("c.tsv", confounds_table(100, spikes=(20, 21))), SERIES.copy()
    spoilt[..., 20:22] *= RNG.uniform(1, 9, (16, 16, 12, 2))
    tables = [compute(save_image("bold.nii", series), files, confounds=confounds) for series in (SERIES, spoilt)]
    np.testing.assert_array_equal(*(table.to_frame().filter(like="comp_cor") for table in tables))


def test_probability_maps_on_a_finer_grid_are_thresholded():
    files, fine = slabs(), np.zeros((48, 48, 36), np.float32)
    fine[:7], fine[7:13] = 1, 0.7
    files["wm_mask"], bold = save_image("fine.nii", fine, np.eye(4)), save_image("bold.nii", SERIES)
    counts = [compute(bold, files, tissue_threshold=limit).metadata["Voxels"]["WM"] for limit in (0.99, 0.5)]
    assert counts == [3 * 16 * 12, 5 * 16 * 12]


def test_an_empty_tissue_mask_is_refused():
    files = slabs() | {"csf_mask": save_image("empty.nii", np.zeros((16, 16, 12), np.uint8))}
    with pytest.raises(InputError, match="CSF mask holds no varying voxel"):
        compute(save_image("bold.nii", SERIES), files)
