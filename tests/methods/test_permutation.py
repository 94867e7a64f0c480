import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from connflow.methods.linear_model import false_discovery_rate, least_squares, split_design
from connflow.methods.permutation import Draws, FeatureSet, family_wise_p


def design(rng, sizes):
    """Intercept, a column per further group, and two covariates, of which one goes with the first group."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    covariates = rng.normal(size=(len(groups), 2)) + np.outer(groups == 0, [0.8, 0])
    return np.column_stack([np.ones(len(groups)), np.eye(len(sizes))[groups][:, 1:], covariates]), groups


def test_the_statistic_is_the_smaller_of_statsmodels_plain_and_hc2_t():
    rng = np.random.default_rng(0)
    matrix, _ = design(rng, (8, 22))
    values, hypothesis = rng.normal(size=(30, 20)), split_design(matrix, np.eye(4)[[1]])
    fits = [sm.OLS(column, matrix) for column in values.T]
    both = np.array([[fit.fit(cov_type=kind).tvalues[1] ** 2 for fit in fits] for kind in ("nonrobust", "HC2")])
    assert set(both.argmin(axis=0)) == {0, 1}
    observed = FeatureSet(hypothesis, hypothesis.reduce(values), np.ones(30, bool)).observed()
    np.testing.assert_allclose(observed, both.min(axis=0), rtol=1e-4)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("sizes", [(10, 30), (10, 10, 20)])
def test_screened_maxima_equal_a_full_refit_of_every_draw(flip, sizes):
    rng = np.random.default_rng(0)
    matrix, groups = design(rng, sizes)
    tested = slice(1, len(sizes))
    values = rng.normal(size=(40, 2500)) * np.where(groups == 0, 2, 1)[:, None]
    nuisance, inverse = np.delete(matrix, tested, axis=1), np.linalg.pinv(matrix)
    reduced = values - nuisance @ np.linalg.pinv(nuisance) @ values
    draws = Draws.sign_flips(40, 40, rng) if flip else Draws.permutations(40, np.zeros(40, int), rng)
    leverage, small = (np.diag(columns @ np.linalg.pinv(columns)) for columns in (matrix, nuisance))
    expected = []
    for draw in range(40):
        resampled = reduced * draws.signs[draw, :, None] if flip else reduced[draws.order[draw]]
        squares = (resampled - matrix @ inverse @ resampled) ** 2
        gain = np.sum((resampled - nuisance @ np.linalg.pinv(nuisance) @ resampled) ** 2 - squares, axis=0)
        plain = squares.sum(axis=0) * (len(sizes) - 1) / (40 - matrix.shape[1])
        expected.append(np.max(gain / np.maximum(plain, (leverage - small) / (1 - leverage) @ squares)))
    maxima = np.zeros(40)
    hypothesis = split_design(matrix, np.eye(matrix.shape[1])[tested])
    FeatureSet(hypothesis, reduced, np.ones(40, bool)).raise_maxima(draws, maxima)
    np.testing.assert_allclose(maxima, expected, rtol=1e-4)


def test_permutations_stay_within_blocks_and_are_uniform_on_any_subset():
    blocks, present = np.array([1, 0, 1, 0, 1, 1, 1]), np.array([1, 1, 0, 1, 1, 0, 1], bool)
    order = Draws.permutations(6000, blocks, np.random.default_rng(0)).among(present).order
    assert (blocks[present][order] == blocks[present]).all()
    _, counts = np.unique(order, axis=0, return_counts=True)
    assert len(counts) == 3 * 2 * 2 and stats.chisquare(counts).pvalue > 0.001


def test_a_tiny_study_cannot_beat_its_number_of_relabellings():
    group = np.repeat([0.0, 1], 3)
    hypothesis = split_design(np.column_stack([np.ones(6), group]), np.eye(2)[[1]])
    values = (group + np.random.default_rng(0).normal(0, 0.005, 6))[:, None]
    (p,) = family_wise_p(
        [FeatureSet(hypothesis, hypothesis.reduce(values), np.ones(6, bool))], np.zeros(6, int), 5000, 0, 1
    )
    assert p.item() == pytest.approx(2 / 20, abs=0.015)


def error_rate(sizes, spreads, *, repeats=1000, kind="t", noise="normal", sites=False, missing=False):
    """The share of null studies with a finding: at FWE 0.05, and at FDR 0.05."""
    rng, hits = np.random.default_rng(0), np.zeros(2)
    for repeat in range(repeats):
        matrix, groups = design(rng, sizes)
        blocks = rng.integers(3, size=len(groups)) if sites else np.zeros(len(groups), int)
        values = getattr(rng, noise)(size=(len(groups), 45)) * np.array(spreads)[groups, None] * (1 + blocks[:, None])
        values += 3 * matrix[:, -2:-1] + 5 * blocks[:, None]
        matrix = np.column_stack([matrix, np.eye(3)[blocks][:, 1:]])
        contrast = np.eye(matrix.shape[1])[[0] if kind == "mean" else slice(1, len(sizes))]
        sets, p = [], []
        for part in np.split(values, 3, axis=1) if missing else [values]:
            present = rng.random(len(groups)) > 0.15 * missing
            hypothesis = split_design(matrix[present], contrast)
            reduced = hypothesis.reduce(part[present])
            sets.append(FeatureSet(hypothesis, reduced, present))
            p.append(least_squares(hypothesis, part[present], reduced)[2])
        corrected = family_wise_p(sets, None if hypothesis.is_one_sample else blocks, 99, repeat, 1)
        hits += np.concatenate(corrected).min() <= 0.05, false_discovery_rate(np.concatenate(p)).min() <= 0.05
    return hits / repeats


#: Three standard errors above 5%, for 1,000 studies. The larger of two p values errs on the safe side.
HIGHEST, LOWEST = 0.05 + 3 * np.sqrt(0.05 * 0.95 / 1000), 0.02


@pytest.mark.parametrize(
    ("sizes", "options"),
    [((20, 20), {}), ((12, 36), {}), ((30,), {"kind": "mean"}), ((12, 16, 20), {}), ((20, 20), {"missing": True})],
)
def test_error_rates_hold_on_null_data_with_covariates(sizes, options):
    family_wise, false_discovery = error_rate(sizes, [1] * len(sizes), **options)
    assert LOWEST < family_wise < HIGHEST and LOWEST < false_discovery < HIGHEST


@pytest.mark.parametrize(
    ("sizes", "spreads", "options"),
    [
        ((15, 45), (3, 1), {}),
        ((10, 50), (2, 1), {}),
        ((30, 30), (3, 1), {}),
        ((12, 24, 36), (3, 1.5, 1), {}),
        ((20, 40), (2, 1), {"sites": True}),
    ],
)
def test_family_wise_error_holds_with_unequal_sizes_and_variances(sizes, spreads, options):
    assert LOWEST < error_rate(sizes, spreads, **options)[0] < HIGHEST


@pytest.mark.parametrize(("spreads", "noise"), [((1, 3), "normal"), ((1, 1), "exponential")])
def test_family_wise_error_is_not_exceeded_when_the_large_group_varies_more_or_errors_are_skewed(spreads, noise):
    assert error_rate((15, 45), spreads, noise=noise)[0] < HIGHEST
