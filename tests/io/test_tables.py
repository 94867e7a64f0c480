import numpy as np
import pandas as pd
import pytest

from connflow.errors import InputError
from connflow.io.confounds import read_confounds
from connflow.io.covariates import read_covariates
from connflow.io.regions import read_regions
from connflow.io.signals import read_signals
from connflow.io.tables import read_table, write_table
from tests.helpers import write

PEOPLE = "participant_id\tgroup\tage\nsub-007\tpatient\t21.5\nsub-010\tcontrôle\tn/a\n"
SIGNALS = "left\tright\tmid\n0.5\t-1.25\t2.5\n1.5\t0.25\t-3.5\n-2.5\t4.75\t0.5\n0.25\t1.5\t1.75\n"
VALUES = np.array([[0.5, -1.25, 2.5], [1.5, 0.25, -3.5], [-2.5, 4.75, 0.5], [0.25, 1.5, 1.75]])
SAVED_AS = {
    "commas": lambda text: text.replace("\t", ","),
    "semicolons and decimal commas": lambda text: text.replace("\t", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(".", ","),
    "spaces": lambda text: text.replace("\t", "   "),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\t\t\n\n"),
    "title": lambda text: "My study, exported today\n\n" + text,
    "padded title": lambda text: "My study\t\t\n\t\t\n" + text,
    "stray spaces": lambda text: text.replace("\t", " , "),
    "quoted": lambda text: "".join('"' + line.replace("\t", '","') + '"\n' for line in text.splitlines()),
    "closing separator": lambda text: text.replace("\n", "\t\n"),
}


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_covariates_read_the_same_however_they_were_saved(change):
    table = read_covariates(write("people.csv", change(PEOPLE)))
    assert list(table["participant_id"]) == ["sub-007", "sub-010"]
    assert list(table["group"]) == ["patient", "contrôle"]
    np.testing.assert_array_equal(table["age"], [21.5, np.nan])


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_signals_read_the_same_however_they_were_saved(change):
    signals = read_signals(write("signals.csv", change(SIGNALS)))
    assert list(signals.columns) == ["left", "right", "mid"]
    np.testing.assert_array_equal(signals.values, VALUES)


@pytest.mark.parametrize(
    ("options", "columns", "names"),
    [
        ({"header": False, "index": False}, None, ["1", "2", "3"]),
        ({"index": False}, None, ["0", "1", "2"]),
        ({"index": False}, [17, 10, 3455], ["17", "10", "3455"]),
        ({"index": False}, ["#10", "#11", "#12"], ["10", "11", "12"]),
        ({}, None, ["0", "1", "2"]),
        ({}, ["a", "b", "a"], ["a_1", "b", "a_2"]),
        ({"index_label": False}, ["a", "b", "c"], ["a", "b", "c"]),
        ({"index_label": "Time"}, ["a", "b", "c"], ["a", "b", "c"]),
    ],
)
def test_headers_and_row_numbers_are_not_taken_for_data(tmp_path, options, columns, names):
    pd.DataFrame(VALUES, columns=columns).to_csv("signals.csv", **options)
    signals = read_signals(tmp_path / "signals.csv")
    assert list(signals.columns) == names
    np.testing.assert_array_equal(signals.values, VALUES)


def test_signals_stored_regions_by_time_are_turned_round_when_something_shows_it(tmp_path):
    regions = pd.DataFrame({"name": ["a", "b", "c"]})
    np.save("turned.npy", VALUES.T)
    pd.DataFrame(VALUES.T, regions["name"].to_list()).to_csv("named.csv")
    for signals in (
        read_signals(tmp_path / "turned.npy", regions),
        read_signals(tmp_path / "turned.npy", n_volumes=4),
        read_signals(tmp_path / "named.csv"),
    ):
        np.testing.assert_array_equal(signals.values, VALUES)


def test_named_columns_are_matched_to_the_regions_table_by_name():
    signals = read_signals(write("signals.tsv", SIGNALS), pd.DataFrame({"name": ["mid", "left", "right"]}))
    np.testing.assert_array_equal(signals["mid"], VALUES[:, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SIGNALS.replace("4.75", "oops"), "line 4: column 'right' holds 'oops'"),
        (SIGNALS.replace("0.5\t-1.25\t2.5", "0.5\toops\t2.5"), "line 2: column 'right' holds 'oops'"),
        (SIGNALS.replace("\t4.75", ""), "line 4: 2 values where other rows have 3"),
        (SIGNALS.replace("\t-1.25", ""), "line 2: 2 values where other rows have 3"),
        (SIGNALS.replace("0.5\t-1.25", "#DIV/0!\t-1.25"), "line 2: column 'left' holds '#DIV/0!'"),
        (SIGNALS.replace("mid\n", "mid\nmV\tmV\tmV\n"), "lines 1 and 2 both look like a header"),
        (SIGNALS.replace("4.75", "inf"), "infinite"),
        ("", "no rows of numbers"),
    ],
)
def test_faulty_signals_are_refused_with_the_place(text, message):
    with pytest.raises(InputError, match=message):
        read_signals(write("signals.tsv", text))


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save("objects.npy", np.array([[{}, {}]], object))
    with pytest.raises(InputError, match="not an array of numbers"):
        read_signals(tmp_path / "objects.npy")


def test_text_that_is_not_utf8_is_refused_with_advice(tmp_path):
    (tmp_path / "people.csv").write_bytes(PEOPLE.encode("utf-16"))
    with pytest.raises(InputError, match="save it again as UTF-8"):
        read_covariates(tmp_path / "people.csv")


@pytest.mark.parametrize("text", ["name\tvolume\na\t1,234\nb\t2,500\n", "name;volume;age\na;1.234;21,5\nb;980;30\n"])
def test_a_mark_that_could_be_for_thousands_is_not_guessed_at(text):
    table = read_table(write("t.tsv", text), ["name"])
    with pytest.raises(InputError, match="decimals or thousands"):
        table.numbers("volume")


def test_conflicting_rows_of_one_participant_are_refused():
    with pytest.raises(InputError, match="disagree for sub-007"):
        read_covariates(write("people.tsv", PEOPLE + "sub-007\tcontrol\t30\n"))


def test_the_original_abide_phenotypes_have_no_minus_9999(data):
    table = read_covariates(data / "abide_ho" / "Phenotypic_V1_0b_preprocessed1.csv")
    assert len(table) == 300 and table["participant_id"][0] == "sub-50004"
    assert table["FIQ"].min() > 40 and table["FIQ"].isna().any()


def test_original_abide_files_equal_their_converted_copies(data):
    paths = sorted((data / "abide_ho" / "original").glob("*.1D"))
    assert paths
    for path in paths:
        signals = read_signals(path)
        expected = np.load(data / "abide_ho" / "timeseries" / f"sub-{path.name.split('_')[-3]}.npy")
        np.testing.assert_array_equal(signals.values.astype(np.float32), expected)
        assert list(signals.columns[:2]) == ["10", "11"]


def test_region_names_are_made_unique_and_networks_found():
    text = "Label\tHemisphere\tNetwork_Label\nInsula\tL\tSal\nInsula\tR\tSal\nPons\t\t\nPons\t\tStem\n"
    regions = read_regions(write("regions.tsv", text))
    assert list(regions["name"]) == ["Insula_L", "Insula_R", "Pons_1", "Pons_2"]
    assert list(regions["network"]) == ["Sal", "Sal", "unassigned", "Stem"]


def test_written_text_is_no_spreadsheet_formula_and_reads_back(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-x", "-1.5", "'=a", 'say "hi"', "a,b;c"]
    write_table(tmp_path / "t.tsv", pd.DataFrame({"name": names, "other": 1}))
    assert (tmp_path / "t.tsv").read_text().splitlines()[1:5] == ["'=1+1\t1", "'@SUM(A1)\t1", "'-x\t1", "-1.5\t1"]
    assert read_table(tmp_path / "t.tsv", ["name"]).columns["name"] == names


def test_mangled_tables_are_read_or_refused_but_never_crash():
    rng, outcomes = np.random.default_rng(0), set()
    for trial in range(600):
        text = list([PEOPLE, SIGNALS, "index\tname\tx\ty\tz\n1\ta\t0\t1\t2\n2\tb\t3\t4\t5\n"][trial % 3])
        for _ in range(rng.integers(1, 6)):
            text[rng.integers(len(text))] = rng.choice(["", "\t", "\n", '"', ",", ";", "#", " ", "0", "\n\n", "\0"])
        for reader in (read_covariates, read_signals, read_regions, read_confounds):
            try:
                reader(write("mangled.tsv", "".join(text)))
                outcomes.add("read")
            except InputError as error:
                assert "mangled.tsv" in str(error)
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_row_names_are_volumes_or_regions_only_where_that_is_plain(tmp_path):
    pd.DataFrame(VALUES, ["vol1", "vol2", "vol3", "vol4"], list("abc")).to_csv("signals.csv")
    np.testing.assert_array_equal(read_signals(tmp_path / "signals.csv").values, VALUES)
    pd.DataFrame(VALUES, list("pqrs"), list("abc")).to_csv("signals.csv")
    with pytest.raises(InputError, match="unclear which are regions"):
        read_signals(tmp_path / "signals.csv")


def test_headers_of_float_labels_and_columns_of_times_are_not_data(tmp_path):
    pd.DataFrame(VALUES, pd.Index([0, 2.0, 4, 6], name="Time (s)"), list("abc")).to_csv("timed.csv")
    pd.DataFrame(VALUES, columns=[2001.0, 2002.0, 2101.0]).to_csv("floats.csv", index=False)
    for name in ("timed.csv", "floats.csv"):
        np.testing.assert_array_equal(read_signals(tmp_path / name).values, VALUES)


def test_gaps_in_the_row_numbers_are_censored_volumes(tmp_path):
    pd.DataFrame(VALUES, [0, 1, 4, 5], list("abc")).to_csv("signals.csv")
    np.testing.assert_array_equal(read_signals(tmp_path / "signals.csv").values, np.insert(VALUES, [2, 2], np.nan, 0))


def test_a_regions_table_that_disagrees_with_the_header_never_mislabels():
    path = write("signals.tsv", SIGNALS)
    np.testing.assert_array_equal(
        read_signals(path, pd.DataFrame({"name": ["MID", "Left", "Right"]}))["MID"], VALUES[:, 2]
    )
    with pytest.raises(InputError, match="'left' in column 1"):
        read_signals(path, pd.DataFrame({"name": ["middle", "left", "right"]}))
    numbered = write("signals.tsv", SIGNALS.replace("left\tright\tmid", "10\t11\t12"))
    with pytest.raises(InputError, match="'10' in column 1"):
        read_signals(numbered, pd.DataFrame({"name": list("abc"), "index": [11, 10, 12]}))
