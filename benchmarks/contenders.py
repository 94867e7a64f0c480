"""What is timed. Each function does its imports and set-up, and returns the call that the clock runs on."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import REPETITION_TIME

N_PERMUTATIONS = 2000


def atlas_paths(data, names):
    return [next(data.glob(f"atlas-{name}_*.nii.gz")) for name in names]


def inflate(data):
    """The floor: ISA-L, the fastest inflater that streams, with the buffer sizes that suit it best."""
    from isal import isal_zlib

    def call():
        buffer = bytearray(2**17)
        with (data / "bold.nii.gz").open("rb", buffering=0) as raw:
            file = isal_zlib._GzipReader(raw, 2**17)
            while file.readinto(buffer):
                pass

    return call


def connflow_matrices(data, *names, series="bold", compcor=False):
    """The three interfaces that a study runs, with their files."""
    from connflow.interfaces import Denoise, EstimateConnectivity, ExtractSignals
    from connflow.io.arrays import load_array

    tissues = {"wm_mask": data / "wm.nii.gz", "csf_mask": data / "csf.nii.gz"} if compcor else {}
    common = {"confounds": data / f"{series}_confounds.tsv", "repetition_time": REPETITION_TIME}

    def call():
        extract = ExtractSignals(
            bold=data / f"{series}.nii.gz",
            mask=data / "mask.nii.gz",
            atlases=atlas_paths(data, names),
            compcor=compcor,
            **tissues,
            **common,
        )
        matrices = []
        for raw in extract.run().outputs.timeseries:
            denoised = Denoise(timeseries=raw, strategy="24P", **common).run().outputs.timeseries
            matrices.append(load_array(EstimateConnectivity(timeseries=denoised).run().outputs.matrix).values)
        return np.concatenate([matrix.ravel() for matrix in matrices])

    return call


def connflow_long(data, *names):
    return connflow_matrices(data, *names, series="long", compcor=True)


def nilearn_run(data, bold, names):
    """The image is loaded once for all atlases."""
    import nibabel as nb
    from nilearn.maskers import NiftiLabelsMasker, NiftiMapsMasker

    image = nb.load(bold)
    image = nb.Nifti1Image(np.asarray(image.dataobj), image.affine, image.header)
    confounds = pd.read_csv(data / "bold_confounds.tsv", sep="\t")
    matrices = []
    for path in atlas_paths(data, names):
        masker = NiftiMapsMasker if "probseg" in path.name else NiftiLabelsMasker
        signals = masker(path, mask_img=data / "mask.nii.gz", standardize=None, reports=False)
        matrices.append(np.corrcoef(signals.fit_transform(image, confounds=confounds).T))
    return matrices


def nilearn_matrices(data, *names):
    import nilearn.maskers  # noqa: F401

    return lambda: np.concatenate([matrix.ravel() for matrix in nilearn_run(data, data / "bold.nii.gz", names)])


def connflow_compcor(data, *kinds):
    from connflow.interfaces import ComputeCompCor
    from connflow.io.arrays import load_array

    def call():
        interface = ComputeCompCor(
            bold=data / "bold.nii.gz",
            mask=data / "mask.nii.gz",
            wm_mask=data / "wm.nii.gz",
            csf_mask=data / "csf.nii.gz",
            repetition_time=REPETITION_TIME,
            temporal="t" in kinds,
        )
        table = load_array(interface.run().outputs.compcor)
        return np.abs([table[f"{kind}_comp_cor_{at:02d}"] for kind in kinds for at in range(3)])

    return call


def nipype_compcor(data, *kinds):
    """One anatomical mask, where connflow does white matter, CSF and both."""
    from nipype.algorithms.confounds import ACompCor, TCompCor

    def call():
        components = []
        for kind in kinds:
            interface = (ACompCor if kind == "a" else TCompCor)(
                realigned_file=data / "bold.nii.gz",
                mask_files=[data / ("tissue.nii.gz" if kind == "a" else "mask.nii.gz")],
                num_components=5,
                pre_filter="cosine",
                repetition_time=REPETITION_TIME,
            )
            components.append(pd.read_csv(interface.run().outputs.components_file, sep="\t").to_numpy().T[:3])
        return np.abs(np.concatenate(components))

    return call


def _cohort(n_people, n_edges):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(int(n_people), 3)), columns=["a", "b", "c"])
    return rng.normal(size=(int(n_people), int(n_edges))), people.assign(group=people.index % 2 * 1.0)


def connflow_max_t(data, *size):
    import formulaic  # noqa: F401

    from connflow.methods import GroupGLM

    edges, people = _cohort(*size)
    model = GroupGLM(formula="group + a + b + c", contrast="group", n_permutations=N_PERMUTATIONS)
    return lambda: model.compute(edges, people)["t"]


def nilearn_max_t(data, *size):
    from nilearn.mass_univariate import permuted_ols

    edges, people = _cohort(*size)
    tested, others = people[["group"]].to_numpy(), people[["a", "b", "c"]].to_numpy()
    return lambda: permuted_ols(tested, edges, others, n_perm=N_PERMUTATIONS, random_state=0, verbose=0)["t"][0]


def _signals():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(50, 250, 200)) + rng.normal(size=(50, 250, 1))
    return list((signals - signals.mean(axis=1, keepdims=True)) / signals.std(axis=1, keepdims=True))


def connflow_partial(data):
    from connflow.methods import Connectivity

    signals, method = _signals(), Connectivity(kind="partial_correlation")
    method.compute(signals[0])
    return lambda: np.array([method.compute(run).values for run in signals])


def nilearn_partial(data):
    from nilearn.connectome import ConnectivityMeasure

    signals, measure = _signals(), ConnectivityMeasure(kind="partial correlation")
    measure.fit_transform([signals[0]])
    return lambda: measure.fit_transform(signals)


def nilearn_study(data, *names):
    """The script that a lab would write, on two cores."""
    from joblib import Parallel, delayed

    def call():
        runs = pd.read_csv(data / "manifest.tsv", sep="\t")["bold"]
        results = Parallel(n_jobs=2)(delayed(nilearn_run)(data, data / bold, names) for bold in runs)
        Path("nilearn").mkdir()
        for number, matrices in enumerate(results, 1):
            for name, matrix in zip(names, matrices, strict=True):
                np.save(f"nilearn/sub-{number}_atlas-{name}.npy", matrix)

    return call
