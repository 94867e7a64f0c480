import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.multitest import multipletests

from connflow.errors import InputError
from connflow.labeled import LabeledArray
from connflow.methods import GroupGLM

RNG = np.random.default_rng(0)
N = 48
PEOPLE = pd.DataFrame(
    {
        "participant_id": [f"sub-{number:02d}" for number in range(N)],
        "group": RNG.choice(["autism", "control"], N),
        "site": np.tile(["A", "B-2", "C 3"], N // 3),
        "age": RNG.uniform(10, 50, N),
    }
)
VALUES = RNG.normal(size=(N, 7)) + 0.3
VALUES[:, 0] += 2.5 * (PEOPLE["group"] == "autism")
FULL = "group + age + site"


def fit(formula=FULL, contrast="group", values=VALUES, people=PEOPLE, **settings):
    return GroupGLM(formula=formula, contrast=contrast, **{"n_permutations": 199} | settings).compute(values, people)


def table_of(values, runs):
    labels = {"run": pd.MultiIndex.from_frame(runs), "feature": pd.Index(list("abcdefg"))}
    return LabeledArray(values, ("run", "feature"), labels)


@pytest.mark.parametrize(
    ("formula", "contrast", "weights"),
    [
        (FULL, "group[autism] - group[control]", {"group[T.control]": -1}),
        (FULL, "group", {"group[T.control]": 1}),
        (FULL, "Group[Control]-Group[AUTISM]", {"group[T.control]": 1}),
        (FULL, "age", {"age": 1}),
        (FULL, "-10 * age", {"age": -10}),
        (FULL, "site[A] - (site[B-2] + site[C 3]) / 2", {"site[T.B-2]": -0.5, "site[T.C 3]": -0.5}),
        ("0 + group + age", "group[autism] - group[control]", {"group[autism]": 1, "group[control]": -1}),
        ("C(group) + age", "group", {"C(group)[T.control]": 1}),
        ("age + I(age ** 2)", "I(age**2)", {"I(age ** 2)": 1}),
        ("group + np.log(age)", "age", {"np.log(age)": 1}),
        ("group + center(age)", "age", {"center(age)": 1}),
        ("group * age", "age:group", {"group[T.control]:age": 1}),
        ("group * age", "group", {"group[T.control]": 1, "group[T.control]:age": PEOPLE["age"].mean()}),
        ("group * age", "age", {"age": 1, "group[T.control]:age": np.mean(PEOPLE["group"] == "control")}),
        ("group * age", "group[T.control]:age", {"group[T.control]:age": 1}),
        ("1", None, {"Intercept": 1}),
        ("center(age)", "Intercept", {"Intercept": 1}),
        ("age", "mean", {"Intercept": 1, "age": PEOPLE["age"].mean()}),
        ("group", "group[control]", {"Intercept": 1, "group[T.control]": 1}),
    ],
)
def test_t_contrasts_equal_statsmodels(formula, contrast, weights):
    result = fit(formula, contrast)
    for feature, row in enumerate(result.values):
        model = smf.ols(f"y ~ {formula}", PEOPLE.assign(y=VALUES[:, feature])).fit()
        test = model.t_test(pd.Series(weights).reindex(model.params.index, fill_value=0).to_numpy())
        np.testing.assert_allclose(row[:4], [N, test.effect.item(), test.tvalue.item(), test.pvalue], rtol=1e-9)
    np.testing.assert_allclose(result["p_fdr"], multipletests(result["p"], method="fdr_bh")[1])


@pytest.mark.parametrize(
    ("contrast", "reduced"),
    [("site", "group + age"), (["age", "group"], "site"), ("site[A] - site[B-2], site[A] - site[C 3]", "group + age")],
)
def test_f_contrasts_equal_statsmodels(contrast, reduced):
    result = fit(contrast=contrast)
    for feature in range(7):
        full, small = (smf.ols(f"y ~ {terms}", PEOPLE.assign(y=VALUES[:, feature])).fit() for terms in (FULL, reduced))
        statistic, p, _ = full.compare_f_test(small)
        np.testing.assert_allclose(result.values[feature, 1:4], [1 - full.ssr / small.ssr, statistic, p], rtol=1e-9)
    assert "F" in result.columns


def test_the_planted_effect_alone_survives_correction():
    result = fit(blocks="site")
    assert result["p_fwe"][0] == 1 / 200 and (result["p_fwe"][1:] > 0.05).all()
    assert (result["p_fwe"] >= result["p"]).all()


def test_a_feature_is_fitted_to_the_people_who_have_it():
    values = VALUES.copy()
    values[:5, 0] = values[PEOPLE["site"] == "A", 1] = values[:30, 2] = np.nan
    values[PEOPLE["group"] == PEOPLE["group"].value_counts().idxmin(), 3] = np.nan
    values[:, 4] = 0.7
    result = fit(values=values)
    np.testing.assert_array_equal(result["n"], np.isfinite(values).sum(axis=0))
    for feature in (0, 1, 5):
        model = smf.ols(f"y ~ {FULL}", PEOPLE.assign(y=values[:, feature]).dropna()).fit()
        assert result["t"][feature] == pytest.approx(model.tvalues["group[T.control]"], rel=1e-9)
        assert result["p"][feature] == pytest.approx(model.pvalues["group[T.control]"], rel=1e-9)
    assert np.isnan(result.values[2:5, 1:]).all() and np.isfinite(result.values[[0, 1, 5, 6]]).all()
    assert "3 features not tested" in result.metadata["Notes"][-1]


def test_the_order_of_rows_and_the_number_of_threads_change_nothing():
    method, order = GroupGLM(formula=FULL, contrast="group", n_permutations=1200), RNG.permutation(N)
    keys = PEOPLE[["participant_id"]]
    straight = method.compute(table_of(VALUES, keys), PEOPLE)
    shuffled = method.compute(table_of(VALUES[order], keys.iloc[order]), PEOPLE.iloc[::-1], n_threads=3)
    np.testing.assert_array_equal(straight.values, shuffled.values)
    assert not np.array_equal(straight["p_fwe"], method.replace(random_state=1).compute(VALUES, PEOPLE)["p_fwe"])


def test_repeated_runs_are_averaged_never_counted():
    runs = pd.concat([PEOPLE[["participant_id"]].assign(run=run) for run in "12"])
    noise = RNG.normal(size=VALUES.shape)
    result = fit(values=table_of(np.vstack([VALUES + noise, VALUES - noise]), runs))
    np.testing.assert_allclose(result.values, fit().values)


@pytest.mark.parametrize("column", ["session", "task"])
def test_several_sessions_or_tasks_must_be_selected(column):
    runs = pd.concat([PEOPLE[["participant_id"]].assign(**{column: label}) for label in "ab"])
    with pytest.raises(InputError, match=f'select = {{{column} = "a"}}'):
        fit(values=table_of(np.vstack([VALUES, VALUES]), runs))


def test_people_without_a_covariate_are_named_not_dropped_quietly():
    result = fit(people=PEOPLE.assign(age=PEOPLE["age"].where(PEOPLE.index != 3)))
    assert result.metadata["Notes"] == ["Left out for having no age: sub-03."] and set(result["n"]) == {N - 1}


def test_a_group_confounded_with_site_is_refused_with_the_table():
    people = PEOPLE.assign(group=np.where(PEOPLE["site"] == "A", "autism", "control"))
    with pytest.raises(InputError, match=r"(?s)cannot be estimated.*A +16 +0.*B-2 +0 +16"):
        fit(people=people)
    assert np.isfinite(fit(contrast="age", people=people)["t"]).all()


@pytest.mark.parametrize(("formula", "contrast"), [(FULL, "site"), ("urban + age", "urban")])
def test_a_contrast_that_blocks_leave_nothing_to_permute_for_is_refused(formula, contrast):
    with pytest.raises(InputError, match="nothing to permute"):
        fit(formula, contrast, people=PEOPLE.assign(urban=(PEOPLE["site"] == "A") * 1.0), blocks="site")


@pytest.mark.parametrize(
    "formula",
    [
        "open('written', 'w')",
        "I(__import__('pathlib').Path('written').touch())",
        "{open('written', 'w')}",
        "np.savetxt('written', age)",
        "I(age.to_csv('written'))",
        "C(group, open('written', 'w'))",
        "I([open('written', 'w') for x in age])",
        "I(`age` + (lambda: open('written', 'w'))())",
        "I(9**9**9**9)",
        "(age + group)**99999",
    ],
)
def test_a_formula_cannot_run_code(formula, tmp_path):
    with pytest.raises(InputError, match="formula: "):
        fit(formula, None)
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    ("formula", "contrast", "message"),
    [
        ("grup + age", "age", "no covariate 'grup'. Did you mean 'group'"),
        (FULL, "group[autsm] - group[control]", "Did you mean 'autism'"),
        (FULL, "aeg", "Did you mean 'age'"),
        (FULL, "group[autism] - group[autism]", "compares nothing"),
        (FULL, "group[autism] * group[control]", "cannot be read"),
        (FULL, "age + 1", "cannot be read"),
        (FULL, "", "cannot be read"),
        (FULL, None, "say what to test"),
        ("age + age^2", "age", r"write I\(age\*\*2\)"),
        ("group * site * age", "group:site", "would be tested only at zero"),
        ("y ~ group", "group", "only the predictors"),
        ("group +", "group", "cannot be read"),
        ("log(age - 30)", None, "not a finite number for sub-"),
        ("participant_id", None, "too few"),
        ("score", None, "looks like numbers but also holds unknown"),
        ("sex", None, "differ only in case"),
    ],
)
def test_mistakes_are_explained(formula, contrast, message):
    people = PEOPLE.assign(score=[*map(str, range(N - 1)), "unknown"], sex=np.tile(["F", "M", "m"], N // 3))
    with pytest.raises(InputError, match=message):
        fit(formula, contrast, people=people)


def test_a_data_frame_of_features_is_joined_on_its_ids():
    frame = pd.DataFrame(VALUES, PEOPLE["participant_id"])
    for features in (frame, frame.rename_axis(None), frame.reset_index()):
        np.testing.assert_array_equal(fit(values=features, people=PEOPLE[::-1]).values, fit().values)


def test_levels_coded_as_numbers_are_never_taken_for_a_slope_or_averaged():
    people = PEOPLE.assign(site=np.tile([1000001.0, 1000002, 2000000], N // 3))
    np.testing.assert_allclose(fit("C(site)", "site", people=people)["F"], fit("site", "site")["F"])
    assert "write C(site)" in fit("site", "site", people=people).metadata["Notes"][0]
    with pytest.raises(InputError, match=r"write C\(site\)"):
        fit("site", "site[1000002] - site[1000001]", people=people)
    with pytest.raises(InputError, match="differs between the runs"):
        fit("C(site)", "site", np.vstack([VALUES, VALUES]), pd.concat([people, people.assign(site=5.0)]))


def sparse_edges(rng, n_people):
    values = rng.normal(size=(n_people, 400)) * (rng.random((n_people, 400)) < 0.2)
    return LabeledArray(values, ("run", "feature"), {"feature": pd.RangeIndex(400)}, {"Sparse": True})


def test_sparse_edges_hold_the_false_discovery_rate_against_a_skewed_covariate():
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        edges, people = sparse_edges(rng, 60), pd.DataFrame({"motion": rng.lognormal(size=60)})
        results = (GroupGLM(formula="motion", n_permutations=0).compute(each, people) for each in (edges, edges.values))
        found.append([np.nanmin(result["p_fdr"]) <= 0.05 for result in results])
    as_sparse, as_plain = np.mean(found, axis=0)
    assert as_sparse <= 0.05 and as_plain > 0.5


def test_a_small_group_keeps_its_power_and_its_error_rate_on_sparse_edges():
    rng, people = np.random.default_rng(0), pd.DataFrame({"group": ["a"] * 52 + ["b"] * 8})
    model = GroupGLM(formula="group", n_permutations=0)
    assert (
        np.mean([np.nanmin(model.compute(sparse_edges(rng, 60), people)["p_fdr"]) <= 0.05 for _ in range(100)]) <= 0.05
    )
    edges = sparse_edges(rng, 60)
    edges.values[52:, 0] += 3
    assert model.compute(edges, people)["p_fdr"][0] < 0.001


def test_for_two_equal_groups_sparse_edges_keep_the_ordinary_p():
    edges, people = sparse_edges(np.random.default_rng(0), 60), pd.DataFrame({"group": ["a", "b"] * 30})
    results = GroupGLM(formula="group", n_permutations=0).compute(edges, people)
    np.testing.assert_allclose(results["p"], stats.ttest_ind(edges.values[::2], edges.values[1::2]).pvalue)
