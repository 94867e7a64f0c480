import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from pyriemann.geometry.mean import mean_riemann
from scipy.linalg import expm, logm, sqrtm
from sklearn.exceptions import ConvergenceWarning

from connflow.errors import InputError
from connflow.io import load_array, save_array
from connflow.methods import Connectivity, Tangent
from connflow.methods.riemann import geometric_mean
from tests.helpers import band_limited, named, scores

RUNS = [scores(band_limited(30 + 10 * seed, 25, 9, seed)) for seed in range(9)]
MATRICES = np.array([Connectivity(estimator="ledoit_wolf").compute(run).values for run in RUNS])


def residual(matrix, reference):
    whitening = np.linalg.inv(sqrtm(reference))
    return logm(whitening @ matrix @ whitening)


def test_it_equals_nilearn():
    peer, model = ConnectivityMeasure(kind="tangent"), Tangent()
    np.testing.assert_allclose(model.fit_transform(RUNS), peer.fit_transform(RUNS), atol=1e-4)  # nilearn stops early
    np.testing.assert_allclose(model.reference_, peer.mean_, atol=1e-4)


def test_it_equals_pyriemann_and_the_definition():
    model, expected = Tangent(estimator="precomputed"), mean_riemann(MATRICES, tol=1e-12, maxiter=500)
    residuals = model.fit_transform(MATRICES)
    np.testing.assert_allclose(model.reference_, expected, atol=1e-8)
    np.testing.assert_allclose(residuals, [residual(matrix, expected) for matrix in MATRICES], atol=1e-8)
    np.testing.assert_allclose(residuals, Tangent().fit(RUNS).transform(RUNS), atol=1e-8)
    np.testing.assert_array_equal(residuals, residuals.mT)
    np.testing.assert_array_equal(applied := model.transform(MATRICES), applied.mT)


@pytest.mark.parametrize("seed", range(8))
def test_the_mean_of_two_far_matrices_is_their_midpoint(seed):
    logs = np.random.default_rng(seed).normal(size=(2, 4, 4))
    one, other = (expm(log + log.T) for log in logs)
    mean = geometric_mean(np.array([one, other]), np.array([0.5, 0.5]), 1e-8, 30)
    expected = sqrtm(one) @ expm(residual(other, one) / 2) @ sqrtm(one)
    assert mean.converged and np.linalg.norm(residual(mean.matrix, expected)) < 1e-6


def test_each_person_counts_once_on_any_number_of_threads():
    runs = [scores(band_limited(80, 120, 20, seed)) for seed in range(5)]
    repeated = Tangent().compute([*runs, runs[0], runs[0]], participants=[*"abcde", "a", "a"], n_threads=2)
    np.testing.assert_allclose(repeated.model, Tangent().fit(runs).reference_, atol=1e-8)
    alone = Tangent().compute([*runs, runs[0], runs[0]], participants=[*"abcde", "a", "a"])
    np.testing.assert_array_equal(alone.matrices, repeated.matrices)


@pytest.mark.parametrize("ending", ["tsv", "npz"])
def test_a_saved_reference_applies_to_new_people_by_region_name(tmp_path, ending):
    names = [f"r{at}" for at in range(25)]
    model = Tangent().fit([named(run, names) for run in RUNS[:6]])
    saved = load_array(save_array(model.reference_, tmp_path / f"reference.{ending}"))
    (result,) = Tangent().compute([named(RUNS[8], names).iloc[:, ::-1]], reference=saved).matrices
    np.testing.assert_allclose(result.to_frame().loc[names, names], residual(MATRICES[8], saved.values), atol=1e-10)


def test_an_unfinished_mean_says_so():
    with pytest.warns(ConvergenceWarning):
        model = Tangent(max_iter=1).fit(RUNS)
    about = model.reference_.metadata
    assert not about["Converged"] and about["Error"] > 1e-8 and "not converge" in about["Notes"][0]


def test_what_does_not_suit_is_refused():
    reference = Tangent().fit(RUNS).reference_
    for method, runs, saved, message in [
        (Tangent(estimator="oas"), RUNS, reference, "made of Ledoit-Wolf correlation"),
        (Tangent(), [RUNS[0][:, :20]], reference, "do not have the same regions"),
        (Tangent(), RUNS, Connectivity().compute(RUNS[0]), "not saved by a tangent analysis"),
        (Tangent(estimator="empirical"), RUNS, None, "run 1: .* rank-deficient"),
        (Tangent(), RUNS[:1], None, "needs 2 participants"),
        (Tangent(), [], None, "no runs"),
        (Tangent(), [Connectivity().compute(run) for run in RUNS], None, "a matrix, not signals"),
        (Tangent(), MATRICES, None, "a matrix, not signals"),
        (Tangent(), RUNS, np.eye(25), "not saved by a tangent analysis"),
        (Tangent(estimator="precomputed"), RUNS, None, "Expected a region x region"),
        (Tangent(estimator="precomputed"), np.triu(MATRICES), None, "must be a symmetric"),
        (Tangent(estimator="precomputed"), [Connectivity(kind="precision").compute(RUNS[0])], None, "holds Ledoit"),
    ]:
        with pytest.raises(InputError, match=message):
            method.compute(runs, reference=saved)
