import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn.covariance import OAS, EmpiricalCovariance, LedoitWolf

from connflow.errors import InputError
from connflow.methods import Connectivity

RNG = np.random.default_rng(0)
SIGNALS = (RNG.normal(size=(60, 12)) + RNG.normal(size=(60, 1))) * RNG.uniform(1, 9, 12) + 100
SCORES = (SIGNALS - SIGNALS.mean(axis=0)) / SIGNALS.std(axis=0)
REFERENCES = {"empirical": EmpiricalCovariance(), "ledoit_wolf": LedoitWolf(), "oas": OAS()}


def test_plain_correlation_is_plain():
    result = Connectivity().compute(SIGNALS)
    np.testing.assert_allclose(result.values, np.corrcoef(SIGNALS.T), atol=1e-13)
    assert result.metadata["RelationshipMeasure"] == "Pearson correlation" and "Shrinkage" not in result.metadata


@pytest.mark.parametrize("estimator", REFERENCES)
@pytest.mark.parametrize("kind", ["correlation", "partial_correlation", "covariance", "precision"])
def test_every_kind_and_estimator_equals_nilearn_on_standardised_signals(kind, estimator):
    expected = ConnectivityMeasure(REFERENCES[estimator], kind=kind.replace("_", " ")).fit_transform([SCORES])[0]
    scale = np.outer(SIGNALS.std(axis=0), SIGNALS.std(axis=0)) ** {"covariance": 1, "precision": -1}.get(kind, 0)
    result = Connectivity(kind=kind, estimator=estimator).compute(SIGNALS).values
    np.testing.assert_allclose(result, expected * scale, atol=1e-11)
    np.testing.assert_array_equal(result, result.T)


def test_partial_correlation_shrinks_by_default_and_says_so():
    metadata = Connectivity(kind="partial_correlation").compute(SIGNALS).metadata
    assert metadata["RelationshipMeasure"] == "Ledoit-Wolf partial correlation"
    assert metadata["Shrinkage"] == pytest.approx(LedoitWolf().fit(SCORES).shrinkage_)


def test_missing_regions_and_volumes_leave_the_rest_unchanged():
    padded = np.insert(np.insert(SIGNALS, [2, 2], [7.0, np.nan], axis=1), 5, np.nan, axis=0)
    method = Connectivity(kind="partial_correlation")
    result = method.compute(padded).values
    assert np.isnan(result[[2, 3]]).all() and np.isnan(result[:, [2, 3]]).all()
    np.testing.assert_allclose(np.delete(np.delete(result, [2, 3], 0), [2, 3], 1), method.compute(SIGNALS).values)


@pytest.mark.parametrize("signals", [SIGNALS[:12], np.column_stack([SIGNALS, SIGNALS.sum(axis=1)]).astype("f4")])
def test_rank_deficient_signals_have_no_empirical_inverse(signals):
    with pytest.raises(InputError, match="rank-deficient"):
        Connectivity(kind="precision", estimator="empirical").compute(signals)
    assert np.linalg.eigvalsh(Connectivity(kind="precision").compute(signals).values).min() > 0
