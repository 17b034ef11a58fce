from dataclasses import replace

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepxplore_py.data import load_data, numbers
from deepxplore_py.data.matching import conformed
from deepxplore_py.data.tables import Table
from deepxplore_py.data.writing import write_npz
from deepxplore_py.errors import DataError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return load_data(tmp_path / "t.csv", **options)

    return read


SAVED = {
    "plain": "a,b,label\n1200,0.5,1\n-3,2,0\n",
    "byte-order mark": "\ufeffa,b,Label\r\n1200,0.5,1\r\n-3,2,0",
    "old mac": "a,b,label\r1200,0.5,1\r-3,2,0\r",
    "semicolons": "a;b;CLASS\n1200;0,5;1\n-3;2;0\n",
    "grouped": "a;b;y\n1.200;0,5;1\n\N{MINUS SIGN}3;2,000;0\n",
    "quoted groups": 'a,b,y\n"1,200",0.5,1\n-3,2,0\n',
    "quoted commas": 'a,b,y\n1200,"0,5",1\n-3,2,0\n',
    "tabs": "a\tb\ttarget\n1 200\t5E-1\tTRUE\n-3\t2\tFALSE\n",
    "title": "Export; final, checked\n\na,b,label\n1200,0.5,1\n-3,2,0\n",
    "padded titles": "Export;;\nDate;2024;\n;;\na;b;label\n1200;0,5;1\n;;\n-3;2;0\n;;\n",
    "sep line": "sep=;\na;b;label\n1200;0.5;1\n-3;2;0\n",
    "spaces": 'a , "b", label,\n 1200 , 0.5, 1,\n-3, 2, 0,\n',
    "pandas index": ",a,b,label\n0,1200,0.5,1\n1,-3,2,0\n",
    "ids": "UserId,a,b,label\n7,1200,0.5,1\n9,-3,2,0\n",
    "numpy": "# a b label\n1.2e+03 5.0e-01 1\n  -3   2 0\n",
    "label first": "label,a,b\nspam,1200,0.5\nham,-3,2\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_is_the_same_however_it_was_saved(read, form):
    data = read(SAVED[form])
    assert data.features == ("a", "b")
    assert data.x.tolist() == [[1200, 0.5], [-3, 2]]
    assert data.y.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3,-inf\n", "row 4, column b: '-inf' is not a finite number"),
        ("a,b\n1,1e999\n", "row 2, column b: '1e999' is not a finite number"),
        ("a,b\n1,2\n1_0,2\n", "row 3, column a: '1_0' is not a number"),
        ("a,b\nkg,m\n1,2\n", "row 2, column a: 'kg' is not a number"),
        ("a,b\n1,2\n3\n", "row 3, column b: the row ends early"),
        ("a,b\n1,2,5\n", "row 2 has a value outside"),
        ("a\n1,5\n2,5\n", "row 2 has a value outside"),
        ("a;b\n1.234;2\n", r"row 2, column a: 1\.234 may be a fraction or 1234"),
        ('a,b\n"1,234",2\n', "row 2, column a: 1,234 may be a fraction or 1234"),
        ("a;b\n1,5;2\n1.5;2\n", "row 3, column a: '1.5' differs from other rows"),
        ("y,a\n0,1\n1,2\nTotal,3\n", "row 4, column y: 'Total'"),
        ("a,y\n1,cat\n2,\n3,dog\n", "row 3, column y: the value is missing"),
        ("a,a\n1,2\n", "several columns are called a"),
        ('a,b\n"1' + "0" * 200_000, "unclosed quote"),
        ("a,b\n", "no rows"),
        ("\n", "empty"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_or_ambiguous_table_is_refused_with_the_place(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
def test_text_is_the_same_in_each_encoding(read, encoding):
    data = read("größe;ville\n1;Sète\n2;Århus €\n", encoding)
    assert data.space.frame(data.x).to_dict("list") == {
        "größe": [1, 2],
        "ville": ["Sète", "Århus €"],
    }
    assert any("Windows-1252" in note for note in data.notes) == (encoding == "cp1252")


def test_a_table_needs_no_header(read):
    data = read("1.234,2\n3,4\n")
    assert (data.x.tolist(), data.features, data.y) == ([[1.234, 2], [3, 4]], ("x0", "x1"), None)


def test_the_numbers_that_pandas_gives_columns_are_a_header(read):
    assert read("0,1,2,3\n5,6,7,8\n").x.tolist() == [[5, 6, 7, 8]]


def test_the_label_column_can_be_named_or_turned_off(read):
    text = "x,y,Kind\n1,2,0\n"
    assert read(text, label_column="kind").features == ("x", "y")
    assert read(text, label_column="none").features == ("x", "y", "Kind")
    with pytest.raises(DataError, match="no column called sort"):
        read(text, label_column="sort")


def test_typed_labels_are_one_class_in_any_case(read):
    data = read("a,y\n1,benign\n2,Benign \n3,benign\n4,malicious\n")
    assert (data.y.tolist(), data.class_names) == ([0, 0, 0, 1], ("benign", "malicious"))


def test_a_sample_keeps_its_positions(read):
    data = read("a,y\n" + "".join(f"{i * 20},{int(i > 17)}\n" for i in range(20)), count=4)
    assert data.y.tolist() == [0, 0, 1, 1]
    assert np.array_equal(data.x[:, 0], data.index * 20)


def test_a_copy_lacks_only_the_rows_named(tmp_path):
    parts = [
        "\ufeffTitle\r\na;y\r\n",
        "1,5;cat\r\n",
        "\r\n2;cat\r\n",
        '3;"big\r\ndog"\r\n',
        "4;dog",
    ]
    (tmp_path / "a.csv").write_bytes("".join(parts).encode())
    Table(tmp_path / "a.csv", None).copy_without([0, 2], tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_bytes() == "".join(parts[::2]).encode()


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_float_survives_either_decimal_mark(value):
    for mark in ".,":
        cell = repr(value).replace(".", mark)
        assert numbers.Cells([[cell]]).numbers(mark).tolist() == [[value]]


def test_real_features_survive_a_spreadsheet(read, data_dir):
    real = load_data(data_dir / "pdf" / "contagio.npz", count=50)
    rows = [real.features, *(map(repr, row) for row in real.x.tolist())]
    data = read("\n".join(";".join(row).replace(".", ",") for row in rows))
    assert data.features == real.features
    assert np.array_equal(data.x, real.x)


def test_a_leading_tilde_need_not_name_a_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.csv").write_text("a,b\n1,2\n")
    assert load_data("~draft.csv").x.tolist() == [[1, 2]]


def frame_of(data):
    return data.space.frame(data.x)


def test_categories_and_gaps_are_read_as_pandas_reads_them(read, tmp_path):
    text = 'n,size,town,doors,ok\n1,,"Oslo, N",2,True\n2,0.5,,5more,False\n3,NA,Bern,5more,True\n'
    data = read(text)
    pandas.testing.assert_frame_equal(frame_of(data), pandas.read_csv(tmp_path / "t.csv"))
    assert "1 in town" in data.notes[-1]


def test_the_census_rows_are_read_as_pandas_reads_them(data_dir):
    path = data_dir / "adult" / "adult.csv"
    expected = pandas.read_csv(path, skipinitialspace=True, na_values="?")
    data = load_data(path, count=300)
    expected = expected.iloc[data.index].reset_index(drop=True)
    assert [data.class_names[label] for label in data.y] == expected.pop("outcome").tolist()
    pandas.testing.assert_frame_equal(frame_of(data), expected)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("red,big,1\nred,small,2\nblue,big,3\n", 3),
        (",colour,size\n0,red,big\n1,blue,small\n", 2),
        ("tags,n\nx|y,1\nx|z,2\ny|z,3\n", 3),
        ("Report\nname;kind;n\nx;u;1\ny;v;2\n", 2),
    ],
)
def test_rows_of_text_are_not_taken_for_the_header(read, text, rows):
    data = read(text)
    assert len(data) == rows
    assert data.shape[0] > 1


def test_only_one_spelling_in_a_column_of_text_is_a_gap(read):
    assert read("n,land\n1,NA\n2,\n3,DE\n").space.columns[1].categories == ("DE", "NA")
    assert read("n,y\n1,None\n2,mild\n").class_names == ("None", "mild")


def test_ids_are_columns_that_never_repeat(read):
    rows = "".join(f"{i}.0,{i % 3},file{i}.pdf,{i * 7},{i}\n" for i in range(25))
    text = "id,shop_id,file,paid,grid\n" + rows
    assert read(text).features == ("shop_id", "paid", "grid")
    assert read(text, count=2).space.ids == ("id", "file")
    assert read(text, id_columns=["paid"]).features == ("id", "shop_id", "file", "grid")


FRAME = pandas.DataFrame(
    {
        "count": np.array([1, 2, 3], "int32"),
        "ratio": np.array([0.1, np.nan, 3], "float32"),
        "ok": [True, False, True],
        "zip": ["007", np.nan, "1e3"],
        "size": pandas.Categorical(["S", "L", None], ["S", "M", "L"]),
        "code": pandas.Categorical([10, 50, 10]),
        "day": pandas.to_datetime(["2024-01-02", None, "2023-05-06"]),
    }
)


@pytest.mark.parametrize("through", ["frame", "pair", "parquet", "npz"])
def test_a_frame_comes_back_with_its_types(tmp_path, through):
    source = labelled = FRAME.assign(label=[0, 1, 0])
    if through == "pair":
        source = (FRAME, labelled["label"])
    elif through == "parquet":
        labelled.to_parquet(source := tmp_path / "t.parquet")
    elif through == "npz":
        write_npz(source := tmp_path / "t.npz", load_data(labelled))
    data = load_data(source)
    # Parquet keeps the categories only of text.
    expected = FRAME.astype({"code": int}) if through == "parquet" else FRAME
    pandas.testing.assert_frame_equal(frame_of(data), expected)
    assert data.y.tolist() == [0, 1, 0]
    assert data.x[:, 5].tolist() == [10, 50, 10]


def test_nullable_columns_hold_numbers():
    frame = pandas.DataFrame({"a": [1, None], "b": [True, None], "c": [1, 2]}).convert_dtypes()
    np.testing.assert_array_equal(load_data(frame).x, [[1, 1, 1], [np.nan, np.nan, 2]])


def test_a_parquet_file_is_copied_without_rows_and_damage_is_named(tmp_path):
    FRAME.to_parquet(path := tmp_path / "a.parquet")
    Table(path, None).copy_without([1], tmp_path / "b.parquet")
    assert pandas.read_parquet(tmp_path / "b.parquet")["count"].tolist() == [1, 3]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match=r"a\.parquet cannot be read"):
        load_data(path)


def test_a_second_file_takes_the_order_and_the_codes_of_the_first(read):
    first = read("n,town\n1,Bern\n2,Oslo\n3,Rome\n")
    second = conformed(read("Town,more,n\nRome,0,7\n,0,8\n"), first.space, "--holdout")
    np.testing.assert_array_equal(second.x, [[7, 2], [8, np.nan]])
    assert second.features == ("n", "town")
    for text, message in (("n,town\n1,Kyiv\n", "town holds Kyiv"), ("n,m\n1,2\n", "lack the col")):
        with pytest.raises(DataError, match=message):
            conformed(read(text), first.space, "--holdout")


def test_the_columns_of_an_array_can_be_named():
    data = replace(load_data(np.eye(2)), features=("a", "b"))
    assert data.take(slice(1)).space.features == ("a", "b")
