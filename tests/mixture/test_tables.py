"""The table reader, on the formats that spreadsheets, R and NumPy write."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bgmix import BgmixError, InputError
from bgmix.mixture.tables import read_table

VALUES = [[3.6, 79], [1.85, -54], [1234.5, 74]]
CLEAN = "x,y\n3.6,79\n1.85,-54\n1234.5,74\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read_text(text, *columns, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", columns, **options)

    return read_text


FORMS = {
    "commas": CLEAN,
    "commas and spaces": CLEAN.replace(",", ", "),
    "semicolons and decimal commas": SEMICOLONS,
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "spaces and decimal commas": SEMICOLONS.replace(";", " "),
    "quoted decimal commas": 'x,y\n"3,6",79\n"1,85",-54\n"1.234,5",74',
    "thousands and a true minus": CLEAN.replace("1234.5", '"1,234.5"').replace("-", "−"),
    "money": 'x,y\n$3.60,79\n$1.85,-$54\n"$1,234.50",74\n',
    "accounting": CLEAN.replace("-54", "($54)"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Geyser, summer 2024\nMeasured by day\n\n" + CLEAN,
    "padded title": "Geyser;\n;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "units": CLEAN.replace("y\n", "y\n(min),(s)\n"),
    "metadata": "Year,2024\nSite,north\n\n" + CLEAN,
    "comment below the header": CLEAN.replace("y\n", "y\n# checked, twice\n"),
    "comment": CLEAN.replace("1234", "# checked\n1234"),
    "R's print": "       x   y\n1    3.60  79\n2    1.85 -54\n3 1234.50  74\n",
    "R's print under a title": "The geyser data\n\n   x y\n7 3.6 79\n2 1.85 -54\n40 1234.5 74\n",
    "R's write.csv": '"","x","y"\n"1",3.6,79\n"5",1.85,-54\n"9",1234.5,74\n',
    "R's write.table": '"x" "y"\n"a b" 3.6 79\n"c" 1.85 -54\n"d" 1234.5 74\n',
    "NumPy's savetxt": "# x y\n3.6e+00 7.9e+01\n1.85e+00 -5.4e+01\n1.2345e+03 7.4e+01\n",
    "aligned text": "town      x       y\nNew York  3.6     79\nOslo      1.85    -54\nLa Paz    1234.5  74",
    "Markdown": "| x | y |\n|---|--:|\n| 3.6 | 79 |\n| 1.85 | -54 |\n| 1234.5 | 74 |\n",
    "text with digits": "room,x,y\nhall 1001 a,3.6,79\nhall 2002 b,1.85,-54\nhall 3003 c,1234.5,74\n",
    "text over two lines": 'x,y,z\n3.6,79,"a\nb"\n1.85,-54,\n1234.5,74,c;d\n',
    "a customer's ID": "x,CustomerID,y\n3.6,101,79\n1.85,107,-54\n1234.5,103,74\n",
    "an ID": "ID,x,y\n101,3.6,79\n107,1.85,-54\n103,1234.5,74\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbers(read, form):
    table = read(FORMS[form])
    assert (table.names, table.points.tolist()) == (["x", "y"], VALUES)


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("3.6,79\n1.85,-54\n1234.5,74\n", ["V1", "V2"], VALUES),
        ("# logged by hand\n3.6,79\n1.85,-54\n1234.5,74\n", ["V1", "V2"], VALUES),
        ("wait time   top speed\n3.6  79\n1.85  -54\n1234.5  74\n", ["wait time", "top speed"], VALUES),
        (SEMICOLONS.replace("x", "Größe").encode("cp1252"), ["Größe", "y"], VALUES),
        ("wait time\n3,6\n1,85\n7\n", ["wait time"], [[3.6], [1.85], [7]]),
        ("x\n3,6\n1,85\n", ["x"], [[3.6], [1.85]]),
        ("x,y\n3,6\n1,85\n", ["x", "y"], [[3, 6], [1, 85]]),
        ("5\n7.5\n", ["V1"], [[5], [7.5]]),
        ("x;y\n1,234;2,5\n1;3\n", ["x", "y"], [[1.234, 2.5], [1, 3]]),
        ("x;y\n1.234;2,5\n987;3\n", ["x", "y"], [[1234, 2.5], [987, 3]]),
    ],
)
def test_headers_and_marks_are_read_from_their_context(read, text, names, values):
    table = read(text)
    assert (table.names, table.points.tolist()) == (names, values)


def test_a_named_column_without_values_is_noted(read):
    assert read("x,y,z\n1.5,,NA\n4,,\n").notes == [f"column {name!r} is excluded: it holds no numbers" for name in "yz"]


@pytest.mark.parametrize("start", [0, 1, 20, 1990])
def test_consecutive_integers_under_a_heading_are_data(read, start):
    table = read("temp,paid\n" + "".join(f"{start + n},{n * n}\n" for n in range(12)))
    assert table.points[:, 0].tolist() == list(range(start, start + 12))


@pytest.mark.parametrize("line_number", [2, 3, 5])
def test_a_row_of_dashes_is_missing_values(read, line_number):
    lines = ["a,b,c", "1.5,2,3", "4,5.5,6", "7,8,9.5"]
    lines.insert(line_number - 1, "-,-,-")
    with pytest.raises(InputError, match=f"line {line_number}: '-' in column 'a' is a missing value"):
        read("\n".join(lines))
    table = read("\n".join(lines), drop_missing=True)
    assert table.is_complete.tolist() == [number != line_number for number in range(2, 6)]


def test_a_pipe_is_read(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert read_table("-").points.tolist() == VALUES


def test_everything_excluded_has_a_note(read):
    table = read("Title\n,x,kind\n1,2.5,a\n2,,b\n3,4,c\n", drop_missing=True)
    assert table.points.tolist() == [[2.5], [4]]
    assert table.notes == [
        "the text above line 2 is skipped as a title",
        "column 1 is excluded: it holds row numbers",
        "column 'kind' is excluded: it holds no numbers",
        "1 of 3 rows are excluded: they have missing values",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-54", "NA"), "line 3: 'NA' in column 'y' is a missing value.*--drop-missing"),
        (CLEAN.replace("3.6", ""), "line 2: '' in column 'x' is a missing value"),
        (CLEAN.replace(",74", ""), "line 4: '' in column 'y' is a missing value"),
        (CLEAN + "#DIV/0!,#DIV/0!\n", "line 5: '#DIV/0!' in column 'x' is a missing value"),
        (CLEAN.replace("3.6", "3.6x"), "line 2: '3.6x' in column 'x' is not a number"),
        (CLEAN.replace("1.85", "1_85"), "line 3: '1_85' in column 'x' is not a number"),
        (CLEAN + "error,timeout\n", "line 5: 'error' in column 'x' is not a number.*--skip-lines 5"),
        (CLEAN.replace("1234", "x,y\n1234"), "line 4: 'x' in column 'x' is not a number"),
        ("x,y\n1.5,2\n2.5,<LOD\n4,<LOD\n3,<LOD\n", "line 3: '<LOD' in column 'y' is not a number.*--columns"),
        ("town,x\nOslo,1.5\nRome,3\nTotal,4.5\n", "line 4 is labeled 'Total'.*--skip-lines 4"),
        (CLEAN.replace("1.85", "1,85"), "line 3 has 3 cells"),
        ("x,y\n3,6,79\n3,8,54\n1,5,70\n", "line 1 has 2 cells, but the table has 3 columns"),
        ("x,y\n3,6,79\n4,8,54\n1,5,70\n", "line 1 has 2 cells, but the table has 3 columns"),
        ("Title\n3\t6.5\n8\t1.5\n", "line 1 has 1 cell, but the table has 2 columns"),
        ("x y\n1.5 2\n3\n4 5\n6 7\n", "line 3 has 1 cell"),
        ("0,1\n3.6,79\n1.85,-54\n", "line 1 may be a header or a row of data; pass --header or --no-header"),
        ("3.6x,79\n1.85,-54\n2,3\n", "line 1 may be a header"),
        ("x;y\n1,5;2\n2.5;3\n", "line 3: '2.5' in column 'x' does not have the decimal mark ','"),
        ("x\ty\n1,234\t2\n987\t3\n", "line 2: '1,234' in column 'x' has a decimal mark or a thousands separator"),
        ("pay\tage\n45,000\t31\n52,500\t40\n61,250\t52\n", "line 2: '45,000' .*--decimal"),
        ("pay\n45,000\n52,500\n61,250\n", "line 2: '45,000' .*--decimal"),
        ("pay;age\n45.000;31\n52.500;40\n", "line 2: '45.000' .*--decimal"),
        ("x,y\n50%,2\n0.5,3\n", "line 3: '0.5' in column 'x' is not in the unit"),
        ('x,y,z\n1,2,a\n3,4,b\n5,7,"c\n6,8,d\n', "line 4 opens a quotation mark"),
        ("a,b\nc,d\n", "no row of numbers"),
        ("x,y\n", "no row of numbers"),
        ("", "no row of numbers"),
        (b"PK\x03\x04\x14\x00\x00\x08\x9d\x81", "save it as CSV"),
    ],
)
def test_an_ambiguous_table_raises_an_error_that_names_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_options_override_detection(read):
    assert read("x\ty\n1,234\t2\n987\t3\n", decimal=".").points[:, 0].tolist() == [1234, 987]
    assert read("x\n45,000\n52,500\n", decimal=",").points.tolist() == [[45], [52.5]]
    assert read("x,y\nmin,s\n" + CLEAN[4:] + "Total,99\n", skip_lines=[range(2, 3), range(6, 7)]).names == ["x", "y"]
    assert read("x,450\n3,6\n1,8\n", header=True).names == ["x", "450"]
    assert read("10,20\n3,6\n1,8\n", header=True).names == ["10", "20"]
    assert read("0,1\n3.5,6\n1.5,8\n", header=False).points.shape == (3, 2)
    assert read("3,6\n1,8\n", delimiter=";").points.tolist() == [[3.6], [1.8]]
    assert read('id,"a,b",c\n1,5,7\n2,6,9\n', "C,1", "a,b").points.tolist() == [[7, 1, 5], [9, 2, 6]]


@given(
    seed=st.integers(0, 999),
    columns=st.integers(1, 4),
    delimiter=st.sampled_from(",;\t |"),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_csv_writes_is_read_back(tmp_path_factory, seed, columns, delimiter, mark, quoting):
    path = tmp_path_factory.mktemp("t") / "t.csv"
    values = np.random.default_rng(seed).normal(0, 50, (6, columns)).round(2)
    with path.open("w", newline="") as file:
        rows = [[str(value).replace(".", mark) for value in row] for row in values]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(["abcd"[:columns], *rows])
    assert np.array_equal(read_table(path).points, values)


@given(text=st.text(',;\t "\n\n\n#.-0123a', max_size=60))
def test_any_text_gives_numbers_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("t") / "t.csv"
    path.write_text(text)
    try:
        assert np.isfinite(read_table(path).points).all()
    except BgmixError as error:
        assert str(path) in str(error)
