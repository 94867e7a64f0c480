"""Whole studies on public data. No public run comes with its own confounds, so some are put together from parts."""

import json
import shutil
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from nilearn.maskers import NiftiLabelsMasker
from nipype.algorithms.confounds import ACompCor
from statsmodels.stats.multitest import multipletests

from connflow.methods import Connectivity, GroupGLM, feature_table
from tests.helpers import MOTION, one, save_image, save_table, tsv, write

MNI = "MNI152NLin2009cAsym"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def abide(data):
    people = tsv(data / "abide_ho" / "participants.tsv")
    return people.assign(
        timeseries=[data / "abide_ho" / "timeseries" / f"{name}.npy" for name in people["participant_id"]]
    )


def test_abide_goes_from_a_manifest_to_statsmodels_statistics_and_a_report(connflow, data, abide):
    manifest, regions = save_table("manifest.tsv", abide), data / "abide_ho" / "regions.tsv"
    study = ROOT / "workflows" / "abide.toml"
    connflow(manifest, "out", "all", "--config-file", study, "--regions", regions, report=True, plugin="MultiProc")
    results = tsv("out/group/autism/desc-none_results.tsv")

    with np.errstate(invalid="ignore", divide="ignore"):
        edges = np.arctanh(
            [np.corrcoef(np.load(path).T, dtype=float)[np.triu_indices(111, 1)] for path in abide["timeseries"]]
        )
    assert np.isnan(edges).any(axis=1).sum() == 51
    design = pd.get_dummies(abide[["age", "sex", "site", "mean_fd"]], drop_first=True, dtype=float)
    design = design.assign(intercept=1.0, autism=(abide["diagnosis"] == "autism") * 1.0).to_numpy()
    fits = (sm.OLS(edge, design, missing="drop").fit() for edge in edges.T)
    expected = np.array([(fit.nobs, fit.params[-1], fit.tvalues[-1], fit.pvalues[-1]) for fit in fits])
    np.testing.assert_allclose(results[["n", "effect", "t", "p"]], expected, rtol=1e-7, atol=1e-11)
    np.testing.assert_allclose(results["p_fdr"], multipletests(expected[:, 3], method="fdr_bh")[1], rtol=1e-7)
    assert list(results.loc[0, ["source", "target"]]) == ["Thalamus_L", "Caudate_L"]
    runs = tsv("out/group/qc/desc-none_runs.tsv")
    assert set(runs["status"]) == {"ok"} and runs["degrees_of_freedom"].isna().all()
    assert 'alt="Significant edges"' in Path("out/report.html").read_text()
    assert len(list(Path("out").glob("sub-*.html"))) == 300


def test_family_wise_error_on_abide_with_shuffled_labels(abide):
    """A third of the regions keeps this quick; benchmarks/calibration.py shuffles more often, with all."""
    matrices = (Connectivity().compute(np.load(path)[:, 1::3]) for path in abide["timeseries"])
    table, rng, repeats = feature_table(matrices, abide[["participant_id"]]), np.random.default_rng(0), 400
    assert np.isnan(table.values).any()
    hits = 0
    for repeat in range(repeats):
        shuffled = abide.assign(diagnosis=abide.groupby("site")["diagnosis"].transform(rng.permutation))
        model = GroupGLM(
            formula="diagnosis + age + sex + site + mean_fd",
            contrast="diagnosis",
            blocks="site",
            n_permutations=99,
            random_state=repeat,
        )
        hits += np.nanmin(model.compute(table, shuffled)["p_fwe"]) <= 0.05
    assert abs(hits / repeats - 0.05) < 2.58 * np.sqrt(0.05 * 0.95 / repeats)


@pytest.fixture
def templateflow(data, tmp_path):
    folder = tmp_path / "templateflow" / f"tpl-{MNI}"
    folder.mkdir(parents=True)
    stem = f"tpl-{MNI}_atlas-Schaefer2018_desc-200Parcels7Networks_dseg"
    shutil.copy(one(data, "atlases/schaefer/*200ParcelsAllNetworks*"), folder / f"{stem}.tsv")
    (folder / f"{stem}.nii.gz".replace("_atlas", "_res-02_atlas")).touch()
    for path in data.glob("atlases/difumo/*"):
        shutil.copy(path, folder / path.name.replace("Segmented", ""))
    return Path(shutil.copy(one(data, "atlases/schaefer/tpl-*"), folder))


def test_real_images_go_through_the_default_schaefer_atlas_and_equal_nilearn(connflow, data, templateflow):
    rows = []
    for path in sorted(data.glob("gift_lowres/*.nii.gz")):
        image = nb.load(path)
        mean = image.get_fdata().mean(axis=-1)
        mask = save_image(f"mask{len(rows)}.nii.gz", (mean > mean.mean()).astype(np.uint8), image.affine)
        rows.append({"participant_id": path.name[:7], "bold": path, "mask": mask, "repetition_time": 2})
    connflow(save_table("manifest.tsv", rows), "out", "all", "--denoise-strategy", "none", report=True)
    assert len(rows) == 5
    for row in rows:
        signals = tsv(one("out", f"{row['participant_id']}/func/*atlas-Schaefer200*timeseries.tsv"))
        image = nb.load(row["bold"])
        masker = NiftiLabelsMasker(templateflow, mask_img=row["mask"], standardize=None)
        expected = masker.fit_transform(nb.Nifti1Image(image.get_fdata(), image.affine))
        numbers = [masker.region_ids_[column] for column in range(expected.shape[1])]
        expected = pd.DataFrame(expected - expected.mean(axis=0), columns=signals.columns[np.array(numbers, int) - 1])
        usable = signals.dropna(axis=1)
        assert signals.shape == (50, 200) and usable.shape[1] > 190
        np.testing.assert_allclose(usable, expected[usable.columns], atol=1e-8)
    assert "ordered by network" in Path("out/report.html").read_text()


def test_difumo_is_found_by_name_and_a_missing_atlas_fails_at_once(connflow, fmriprep, templateflow):
    connflow(fmriprep, "out", "participant", "--participant-label", "01", "--atlases", "DiFuMo64")
    assert tsv(one("out/sub-01/func", "*atlas-DiFuMo64*timeseries.tsv")).shape == (90, 114)
    assert "connflow fetch Schaefer400" in connflow("check", fmriprep, "--atlases", "Schaefer400", status=2).text


def test_a_real_run_goes_through_compcor_from_its_tissue_masks(connflow, data):
    bold, parcels = (one(data, f"ds000205_bold/*{kind}.nii.gz") for kind in ("volreg", "parc"))
    labels, affine = nb.load(parcels).get_fdata(), nb.load(bold).affine
    masks = {"mask": labels > 0, "wm_mask": np.isin(labels, [1, 2]), "csf_mask": np.isin(labels, [3, 4, 5])}
    row = {name: save_image(f"{name}.nii.gz", voxels.astype(np.uint8), affine) for name, voxels in masks.items()}
    atlas = save_image("cortex.nii.gz", np.where((labels > 100) & (labels < 200), labels, 0), affine)
    manifest = save_table("manifest.tsv", [row | {"participant_id": "s03", "bold": bold, "repetition_time": 2.2}])
    study = write("study.toml", '[strategy.components]\ncolumns = ["w_comp_cor_*", "c_comp_cor_*", "cosine*"]')
    connflow(manifest, "out", "all", "--config-file", study, "--atlases", atlas)
    components = []
    for mask in ("wm_mask", "csf_mask"):
        reference = ACompCor(
            realigned_file=bold, mask_files=[row[mask]], num_components=5, pre_filter="cosine", repetition_time=2.2
        )
        components.append(tsv(reference.run().outputs.components_file))
    design = np.column_stack([*components, np.cos(np.pi * (np.arange(82) + 0.5) / 82)])
    expected = NiftiLabelsMasker(atlas, standardize=None).fit_transform(bold, confounds=design)
    np.testing.assert_allclose(
        tsv(one("out/sub-s03/func", "*timeseries.tsv")), expected - expected.mean(axis=0), atol=1e-3
    )


@pytest.mark.parametrize("run", ["sub-292", "sub-01", "sub-104", "sub-105", "sub-128", "sub-dd", "sub-042"])
def test_planted_connectivity_comes_back_through_each_real_confounds_table(connflow, data, run):
    source = next(path for path in data.glob(f"fmriprep_confounds/*/{run}_*desc-[cp]*.tsv"))
    table, sidecar = tsv(source), json.loads(source.with_suffix(".json").read_text())
    rng, length = np.random.default_rng(0), len(table)
    planted = np.kron(np.eye(2), np.full((3, 3), 0.6)) + 0.4 * np.eye(6)
    signals = rng.multivariate_normal(np.zeros(6), planted, length)
    # Nuisance that only the right columns of the right table can remove, and junk in the volumes that must go.
    first = [
        next(name for name, entry in sidecar.items() if entry.get("Mask") == mask and name in table)
        for mask in ("WM", "CSF")
    ]
    nuisance = table[[*MOTION, *first, "cosine00"]]
    spoilt = signals + ((nuisance - nuisance.mean()) / nuisance.std()).to_numpy() @ rng.normal(1, 1, (9, 6))
    gone = (table["framewise_displacement"] > 0.5) | table.filter(like="non_steady").any(axis=1)
    spoilt[gone] += 50

    stem = source.name.split("_desc")[0]
    folder = Path("fmriprep", run, *(part for part in stem.split("_") if part.startswith("ses-")), "func")
    write(
        folder / f"{stem}_space-{MNI}_desc-preproc_bold.json", min(source.parent.glob(f"{stem}_*bold.json")).read_text()
    )
    for extension in (".tsv", ".json"):
        name = source.with_suffix(extension).name.replace("desc-preproc", "desc-confounds")
        shutil.copy(source.with_suffix(extension), folder / name)
    bold = 800 + spoilt.T[:, None, None] + rng.normal(0, 0.3, (6, 5, 5, length))
    save_image(folder / f"{stem}_space-{MNI}_desc-preproc_bold.nii.gz", bold.astype(np.float32))
    save_image(folder / f"{stem}_space-{MNI}_desc-brain_mask.nii.gz", np.ones((6, 5, 5), np.uint8))
    atlas = save_image(f"tpl-{MNI}_atlas-Slabs_dseg.nii.gz", np.indices((6, 5, 5), np.int16)[0] + 1)
    connflow("fmriprep", "out", "participant", "--atlases", atlas, "--denoise-strategy", "acompcor", "none")

    found, raw = (
        tsv(one("out", f"**/*desc-{name}_relmat.tsv"), index_col=0).to_numpy() for name in ("acompcor", "none")
    )
    edges = np.triu_indices(6, 1)
    assert np.abs(found - np.corrcoef(signals[~gone].T)).max() < 0.15 < 0.5 < np.abs(raw - planted).max()
    assert found[edges][planted[edges] > 0].min() > 0.4 > 0.3 > np.abs(found[edges][planted[edges] == 0]).max()
