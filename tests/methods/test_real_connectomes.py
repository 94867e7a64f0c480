"""The estimators on band-passed, nearly singular data, and on NetSim's known networks."""

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from scipy import stats
from sklearn.metrics import roc_auc_score

from connflow.errors import InputError
from connflow.methods import Connectivity, GraphicalLasso, GroupSparse, SingleCase, Tangent
from tests.helpers import scores, tsv
from tests.references import gglasso_single, kkt_violation, objective

SETS = {"abide": ("abide_ho/timeseries/*.npy", 300), "heat": ("heatpain_mist122/sub-*/*timeseries.npy", 74)}


def load(data, name, volumes=None):
    pattern, count = SETS[name]
    runs = [np.load(path)[:volumes].astype(float) for path in sorted(data.glob(pattern))]
    assert len(runs) == count
    return runs


def varying(run):
    return np.ptp(run, axis=0) > 0


def check_positive_definite(matrix, usable):
    np.testing.assert_array_equal(np.isfinite(matrix), np.outer(usable, usable))
    assert np.linalg.eigvalsh(matrix[np.ix_(usable, usable)]).min() > 0


@pytest.mark.parametrize("volumes", [None, 40])
@pytest.mark.parametrize("name", SETS)
def test_every_regularised_estimator_is_positive_definite_for_everybody(data, name, volumes):
    """Cross-validating everybody takes minutes, so here every tenth run is; the rest get a typical alpha."""
    runs = load(data, name, volumes)
    for at, run in enumerate(runs):
        for estimator in ("ledoit_wolf", "oas"):
            check_positive_definite(
                Connectivity(kind="precision", estimator=estimator).compute(run).values, varying(run)
            )
        fit, usable = GraphicalLasso(alpha=0.05 if at % 10 else None).fit(run), varying(run)
        check_positive_definite(fit.precision_, usable)
        assert (
            fit.converged_
            and kkt_violation([run[:, usable]], fit.precision_[np.ix_(usable, usable)], fit.alpha_) < 1e-4
        )
    kept = np.mean([varying(run) for run in runs], axis=0) >= 0.95
    together, tangent = GroupSparse(alpha=0.02).fit(runs), Tangent()
    residuals = tangent.fit_transform(runs)
    assert together.converged_ and tangent.reference_.metadata["Converged"]
    check_positive_definite(tangent.reference_.values, kept)
    for run, precision, residual in zip(runs, together.precisions_, residuals, strict=True):
        check_positive_definite(precision, kept & varying(run))
        np.testing.assert_array_equal(np.isnan(residual), np.isnan(precision))


@pytest.mark.parametrize("alpha", [0.04, 0.03, 0.01])
def test_group_sparse_converges_when_one_column_is_the_global_signal(data, alpha):
    runs = load(data, "heat", 150)
    usable = np.all([varying(run) for run in runs], axis=0)
    runs = [run[:, usable] for run in runs]
    fit = GroupSparse(alpha=alpha, max_iter=25).fit(runs)
    assert fit.converged_ and kkt_violation(runs, fit.precisions_, alpha) < 1e-4


@pytest.mark.parametrize("name", SETS)
def test_empirical_precision_of_filtered_signals_is_refused(data, name):
    deficient = [
        run
        for run in load(data, name)
        if np.linalg.matrix_rank(scores(run[:, varying(run)]), rtol=1e-5) < varying(run).sum()
    ]
    assert len(deficient) > 20
    for run in deficient:
        with pytest.raises(InputError, match="rank-deficient"):
            Connectivity(kind="precision", estimator="empirical").compute(run)


def test_on_abide_the_fits_equal_gglasso_and_nilearn(data):
    runs = [scores(run) for run in load(data, "abide")[::12] if varying(run).all()]
    expected = gglasso_single(np.corrcoef(runs[0].T), 0.05, tol=1e-9, rtol=1e-8, max_iter=5000)["Theta"]
    result = GraphicalLasso(alpha=0.05).fit(runs[0]).precision_
    np.testing.assert_allclose(result, expected, atol=1e-3)
    assert objective(runs[:1], result, 0.05) <= objective(runs[:1], expected, 0.05) + 1e-8
    np.testing.assert_allclose(
        Tangent().fit_transform(runs), ConnectivityMeasure(kind="tangent").fit_transform(runs), atol=1e-3
    )


@pytest.mark.parametrize("simulation", [1, 2, 3, 4])
def test_netsims_edges_are_recovered_better_than_by_correlation(data, simulation):
    signals = pd.read_csv(data / "netsim" / f"timeseries{simulation}.csv").to_numpy()
    links = pd.read_csv(data / "netsim" / f"sim{simulation}_gt_processed.csv", header=None)
    truth, edges = np.zeros((signals.shape[1],) * 2, bool), np.triu_indices(signals.shape[1], 1)
    truth[links[0], links[1]] = truth[links[1], links[0]] = True
    lasso = Connectivity(kind="partial_correlation", estimator="graphical_lasso").compute(signals)
    halves = GroupSparse().compute(np.array_split(signals, 2)).matrices
    plain, *sparse = (
        roc_auc_score(truth[edges], matrix[edges])
        for matrix in (np.corrcoef(signals.T), lasso.values, np.mean(halves, axis=0))
    )
    assert min(sparse) > 0.9 and min(sparse) >= plain - 0.01


def test_single_case_holds_its_error_rate_among_abides_controls(data):
    """A third of the regions keeps this quick. The people differ in site, length and repetition time."""
    people = tsv(data / "abide_ho" / "participants.tsv").query("diagnosis == 'control'")
    runs = [np.load(data / "abide_ho" / "timeseries" / f"{name}.npy")[:, 1::3] for name in people["participant_id"]]
    rng, rates = np.random.default_rng(0), []
    for _ in range(25):
        controls = list(rng.choice(people["participant_id"], 39, replace=False))
        results = SingleCase(controls=controls).compute(runs, people).results
        rates.append([np.mean(results["n_fwe"] > 0), np.mean(results["n_fdr"] > 0)])
    assert (np.mean(rates, axis=0) < 0.05 + 2.58 * stats.sem(rates)).all()
