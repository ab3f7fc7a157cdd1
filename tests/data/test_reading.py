import logging
import re
from zipfile import ZipFile

import duckdb
import numpy as np
import openpyxl
import pytest

from robfed_client.reading import read_table
from robfed_common.data.profile import describe
from robfed_common.data.records import Categorical
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError
from robfed_server.setup.alignment import agree

CLEAN = "dose,city,sick\n1234.5,Zürich,1\n,Málaga,0\n-0.25,Zürich,1\n"
EXPECTED = {"dose": [1234.5, None, -0.25], "city": ["Zürich", "Málaga", "Zürich"]}, ["1", "0", "1"]
NAMES = {"columns": ["dose", "city", "sick"]}


def cells(column):
    if isinstance(column, Categorical):
        return [column.values[code] if code >= 0 else None for code in column.codes]
    return [None if np.isnan(value) else value for value in column]


def content(records):
    features = {name.lower(): cells(column) for name, column in records.features.items()}
    return features, records.labels and cells(records.labels)


@pytest.fixture
def read(tmp_path):
    def read(text, schema=None, name="site [1].csv", **settings):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, TableSettings(**settings), schema=schema)

    return read


def schema_of(records):
    return agree({"site": describe(records)}, TableSettings(), 0).schema


SAME = {
    "byte-order mark": (CLEAN.encode("utf-8-sig"), {}),
    "windows": (CLEAN.replace("\n", "\r\n").encode("cp1252"), {}),
    "utf-16 tabs": (CLEAN.replace(",", "\t").encode("utf-16"), {}),
    "named encoding": (CLEAN.encode("cp850"), {"encoding": "cp850"}),
    "german": (CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25"), {}),
    "accountant": (CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"), {}),
    "padding": (CLEAN.replace("Málaga", '"Málaga"').replace(",", " , "), {}),
    "spaces": (CLEAN.replace("\n,", "\nNA,").replace(",", "  "), {"delimiter": " "}),
    "titles": ("Doses, by city\nExported:,,\n\n" + CLEAN, {}),
    "wide title": ("a,b,c\n" + CLEAN, {"skip_rows": 1}),
    "units": (CLEAN.replace("sick\n", "sick\n[mg/m2],,-\n"), {}),
    "total": (CLEAN + "Total,,2\n", {}),
    "closing delimiters": (CLEAN.replace("\n", ",\n") + ",,,\n", {}),
    "index": (",dose,city,sick\n0,1234.5,Zürich,1\n1,,Málaga,0\n2,-0.25,Zürich,1\n", {}),
    "question mark": (CLEAN.replace("\n,", "\n?,"), {}),
    "own marker": (CLEAN.replace("\n,", "\n-999.00,"), {"missing": [-999]}),
    "labels with a point": (CLEAN.replace(",1\n", ",1.0\n", 1), {}),
    "mapped labels": (CLEAN.replace(",1\n", ",4\n", 1), {"labels": {"4": 1}}),
    "unlabelled row": (CLEAN + "7,Bern,\n", {}),
    "no header": (CLEAN.partition("\n")[2], NAMES),
    "title and no header": ("|junk\n" + CLEAN.partition("\n")[2], NAMES),
    "names and a header": (CLEAN, NAMES),
    "replaced header": (CLEAN.replace("dose,city,sick", "a,b,c"), NAMES | {"header": True}),
    "order and case": (
        "SICK,City,id,Dose\n1,Zürich,7,1234.5\n0,Málaga,8,\n1,Zürich,9,-.25",
        {"label": "sick", "ignore": ["ID"]},
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_clean_result(read, form):
    text, settings = SAME[form]
    assert content(read(text, **settings)) == EXPECTED


def test_rows_are_numbered_as_in_a_spreadsheet(read):
    records = read('Title\n\nx,note,y\n1,a,p\n\n2,"two\nlines",q\n,,\n3,a,p\n')
    assert records.numbers.tolist() == [4, 6, 8]


def test_accents_far_down_a_file_decide_its_encoding(read):
    text = "x,city,y\n" + f"1,{'Bern' * 50},a\n" * 2000 + "2,Zürich,b\n"
    assert cells(read(text.encode("cp1252")).features["city"])[-1] == "Zürich"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("city", ["Besançon", "España", "São Paulo", "Tromsø", "Gießen"])
def test_western_text_keeps_its_letters(read, city, encoding):
    text = f"x,city,y\n1,{city},a\n2,Bern,b\n"
    assert cells(read(text.encode(encoding)).features["city"]) == [city, "Bern"]


@pytest.mark.parametrize("delimiter", ";\t")
def test_commas_in_a_title_and_in_decimals_do_not_outvote_the_delimiter(read, delimiter):
    text = "Report, 2024, draft\nx;y;label\n1,5;1,25;a\n2,5;0,25;b\n".replace(";", delimiter)
    assert read(text).features["x"].tolist() == [1.5, 2.5]


def test_valid_utf8_is_not_taken_for_another_encoding(read):
    text = "x,city,y\n1,Duë Fôgö-Tiçnümö,a\n2,São Paulo,b\n3,£3,a\n"
    assert cells(read(text).features["city"]) == ["Duë Fôgö-Tiçnümö", "São Paulo", "£3"]


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("x,y\n1.234,a\n2.500,b", {}, [1.234, 2.5]),
        ("x;z;y\n1.234;0,5;a\n2.500;1,5;b\n7;0,2;b", {}, [1234, 2500, 7]),
        ("x;z;y\n1,234;0,5;a\n2,500;1,5;b\n7;0,2;b", {}, [1.234, 2.5, 7]),
        ("x;y\n1,234;a\n2,500;b", {"decimal": "."}, [1234, 2500]),
        ("x;y\n1,234;a\n1,000,000;b", {"delimiter": ";"}, [1234, 1e6]),
        ("x;y\n1\u00a0234,5;a\n−2e-1;b", {}, [1234.5, -0.2]),
        ("x,y\n50%,a\n2.5 %,b", {}, [0.5, 0.025]),
        ("x,y\n1_2,a\n3_4,b", {"header": True}, ["1_2", "3_4"]),
        ("x,y\n01,a\n1.0,b", {"categorical": ["x"]}, ["01", "1"]),
        ("x,y\nNA,a\nEU,b", {"categories": {"x": ["NA", "EU"]}}, ["NA", "EU"]),
        ("x,y\n?,a\n,b", {"header": True}, [None, None]),
    ],
)
def test_how_a_column_writes_its_values(read, text, settings, expected):
    assert cells(read(text, **settings).features["x"]) == expected


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,2,3,a\n4,5,6,b\n7,8,9,a", ["column_1", "column_2", "column_3"], 3),
        ("0,1,2\n.5,.2,1\n.1,.3,0", ["0", "1"], 2),
        ("age,2020,bmi,y\n4,5,6,b\n7,8,9,a", ["age", "2020", "bmi"], 2),
        ("colour,y\nred,a\nred,b\nblue,a\nred,a", ["colour"], 4),
        ("red,a\nred,b\nblue,a", ["column_1"], 3),
    ],
)
def test_header_or_not(read, text, names, rows):
    records = read(text)
    assert (list(records.features), len(records)) == (names, rows)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("x,y\n1,a\n2,b\nabout 3,a", {}, r"csv, column 'x', row 4: 'about 3'.*data\.missing"),
        ("x;y\n7;a\n1,234;b", {}, r"'x', row 3: in '1,234'.*data\.decimal"),
        ("x;y\n7;a\n1.234;b", {}, r"'x', row 3: in '1.234'.*data\.decimal"),
        ("x;y\n1.5;a\n2,5;b", {}, r"'x', row 3: '2,5'.*data\.decimal"),
        ("x;y\n1,5;a\n2,5;b", {"decimal": "."}, r"'x', row 2: '1,5'.*data\.decimal"),
        ("x,y\n5%,a\n6,b", {}, "row 3.*units"),
        ("x,y\n1,a\ninf,b", {}, "row 3: 'inf'"),
        ("1,5;2,5;a\n3,5;4,2;b\n1,5;2,5;a", {}, r"data\.delimiter"),
        ("x y\n1 a\n2 b", {}, r"only one column.*data\.delimiter"),
        ("x,z,y\n1,2,a\n3,b\n4,5,a", {}, "row 3 has 2 cells"),
        ("x,z,y\n1,2,a\n3,4,5,b\n4,5,a", {}, "row 3 has 4 cells"),
        ('x,z,y\n1,2,a\n3,4,"b\n4,5,a', {}, "row 3: a quote"),
        ("x,X,y\n1,2,a", {}, "two columns named 'X'"),
        ("1,two,3,a\n4,5,6,b\n7,8,9,a", {}, r"row 1 could be.*data\.header"),
        ("400,410,y\n" + "1,2,a\n3,4,b\n" * 10, {}, r"row 1 could be.*data\.header"),
        (CLEAN.replace("dose,city,sick", "a,b,c"), NAMES, r"looks like a header.*data\.header"),
        ("1,2\n3,4", NAMES, r"2 columns.*data\.columns"),
        (CLEAN, {"label": "sik"}, "Is 'sick' meant"),
        (CLEAN, {"ignore": ["citty"]}, "Is 'city' meant"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, r"data\.encoding"),
        ("", {}, "no rows"),
        ("x,y\n", {"label": "y"}, "no rows"),
        ("x,y\n" + "".join(f"1,{k}.5\n" for k in range(1001)), {}, "1,000 classes"),
        ("x,y\n" + "".join(f"p{k},a\n" for k in range(10_001)), {}, "10,000 categories"),
        ("x,y\n" + "a" * 501 + ",1", {}, "row 2.*500 characters"),
        ("1," * 50_001, {"delimiter": ","}, "50,000 columns"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_doubtful_is_refused_with_its_place_and_remedy(read, text, settings, message):
    with pytest.raises(InputError, match=message):
        read(text, **settings)


@pytest.mark.parametrize(("limit", "size"), [("ROWS", 300), ("CELLS", 600)])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_long_file_is_refused_before_it_is_parsed(read, monkeypatch, limit, size, ending):
    monkeypatch.setattr(f"robfed_client.reading.table.MAX_{limit}", size)
    full = "dose,sick\n" + "1,no\n2,yes\n" * 150
    assert len(read(full.replace("\n", ending)).labels.codes) == 300
    with pytest.raises(InputError, match=f"limit of {size} {limit.lower()}"):
        read((full + '"an open quote\n').replace("\n", ending))


def test_identifiers_and_dates_are_warned_of(read, caplog):
    rows = [f"{k + 7},p{k},2024-01-0{k % 9 + 1},{k * k % 17},{k % 2}\n" for k in range(40)]
    with caplog.at_level(logging.WARNING, "robfed"):
        findings = read("no,name,day,x,y\n" + "".join(rows)).inspection.findings
    assert [text.split("'")[1] for text in (*findings, *caplog.messages)] == ["no", "name", "day"]


def test_a_doubtful_last_column_is_not_taken_as_the_label_in_silence(read, caplog):
    with caplog.at_level(logging.WARNING, "robfed"):
        read("outcome,ward\n1,a\n0,b")
    assert "'ward' is taken as the label" in caplog.text


def test_a_wide_file_with_decimal_commas(read):
    text = ";".join(f"gene {k}" for k in range(900)) + ";y\n" + ("0,25;" * 900 + "a\n") * 3
    assert content(read(text))[0] == {f"gene {k}": [0.25] * 3 for k in range(900)}


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("note,CITY,dose\nhello,Zürich,2", None),
        ("sick,city,dose\n0,Zürich,2", ["0"]),
        ("2,Zürich", None),
        ("2,Zürich,1", ["1"]),
    ],
)
def test_rows_for_a_known_model(read, text, label):
    records = read(text, schema_of(read(CLEAN)), **({"label": "sick"} if "note" in text else {}))
    assert content(records) == ({"dose": [2], "city": ["Zürich"]}, label)


def test_a_known_model_decides_kinds_and_keeps_unlabelled_rows(read):
    schema = schema_of(read("ward,y\nA,0\nB,1\nA,0\nB,1"))
    assert content(read("ward,y\n7,\n8,1", schema)) == ({"ward": ["7", "8"]}, [None, "1"])


def test_a_file_with_no_header_may_lack_a_label_that_stood_in_the_middle(read):
    settings = {"label": "column_2", "ignore": ["column_1"]}
    schema = schema_of(read("901,M,1,2\n902,B,3,4\n903,M,5,6", **settings))
    for text in ("904,B,7,8", "904,7,8", "7,8"):
        assert content(read(text, schema, **settings))[0] == {"column_3": [7], "column_4": [8]}


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "site.XLSX"
    rows = [[], ["Doses"], ["dose", "city", "sick"], [1234.5, "Zürich", 1], ["NA", "Málaga", "0"]]
    for row in [*rows, [], ["-0.25", "Zürich", 1.0]]:
        book.active.append([None, *row])
    book.create_sheet("notes").append(["Exported on Monday"])
    book.save(path)
    records = read_table(path, TableSettings())
    assert (content(records), records.numbers.tolist()) == (EXPECTED, [4, 5, 7])

    book["notes"].append([1, 2])
    book.save(path)
    with pytest.raises(InputError, match=r"data\.sheet"):
        read_table(path, TableSettings())
    assert content(read_table(path, TableSettings(sheet="sheet"))) == EXPECTED


def test_parquet_at_a_path_that_looks_like_sql_and_a_pattern(tmp_path):
    rows = "VALUES (1234.5, 'Zürich', 1), (NULL, 'Málaga', 0), (-0.25, 'Zürich', 1)"
    duckdb.sql(f"FROM ({rows}) t(dose, city, sick)").write_parquet(str(tmp_path / "plain"))
    (tmp_path / "year=1").mkdir()
    path = (tmp_path / "plain").rename(tmp_path / "year=1" / "it's [1]*.parquet")
    assert content(read_table(path, TableSettings())) == EXPECTED


def test_npz_as_columns_and_as_a_matrix(tmp_path):
    path = tmp_path / "site.npz"
    np.savez(path, dose=[1234.5, np.nan, -0.25], city=EXPECTED[0]["city"], sick=[1.0, 0.0, 1.0])
    assert content(read_table(path, TableSettings())) == EXPECTED

    np.savez(path, y=["b", "a"], X=np.arange(8).reshape(2, 2, 2))
    records = read_table(path, TableSettings())
    assert records.features.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert cells(records.labels) == ["b", "a"]

    np.savez(path, X=np.eye(2), y=np.array([{}, {}]))
    with pytest.raises(InputError, match="never unpickled"):
        read_table(path, TableSettings())


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npz", "a.csv", "a.pkl"])
def test_a_file_that_is_not_what_its_name_says_is_refused(read, name):
    with pytest.raises(InputError, match=name):
        read(np.random.default_rng(0).bytes(2000), name=name)


DATES = {
    "iso": ("2024-01-02", "2024-03-15", {}),
    "iso with zones": ("2024-01-02T00:00:00Z", "2024-03-15 02:00+02:00", {}),
    "day first": ("02/01/2024", "15/03/2024", {}),
    "month first": ("1/2/2024 12:00 AM", "3/15/2024 12:00 AM", {}),
    "dots": ("02.01.2024", "15.03.2024", {}),
    "names": ("2-Jan-2024", "15 Mar 2024", {}),
    "long names": ('"January 2, 2024"', '"March 15, 2024"', {}),
    "serial numbers": ("45293", "45366", {}),
    "short years": ("02/01/24", "15/03/24", {"date_format": "%d/%m/%y"}),
}


@pytest.mark.parametrize("form", DATES)
def test_dates_are_the_days_that_a_spreadsheet_counts(read, form):
    first, second, settings = DATES[form]
    text = f"seen,sick\n{first},0\n?,1\n{second},1\n"
    trained = read(text, **settings)
    for records in trained, read(text, schema_of(trained), **settings):
        assert cells(records.features["seen"]) == [45293, None, 45366]


def test_dates_that_read_both_ways_need_their_format(read):
    text = "seen,dose,sick\n01/01/2024,1,0\n01/02/2024,2,1\n"
    with pytest.raises(InputError, match=r"row 3: in '01/02/2024'.*data\.date_format"):
        read(text)
    assert cells(read(text, date_format="%m/%d/%Y").features["seen"]) == [45292, 45293]
    assert cells(read(text, categorical=["seen"]).features["seen"]) == ["01/01/2024", "01/02/2024"]
    for pattern in "dd/mm/yyyy", "%d%d%Y", "%Q":
        with pytest.raises(ValueError, match="strptime"):
            TableSettings(date_format=pattern)


def test_the_columns_that_become_features_are_announced(read, caplog):
    with caplog.at_level(logging.INFO, "robfed"):
        read(CLEAN, label="sick")
    assert "has 3 rows, with numbers in 'dose'; categories in 'city'." in caplog.text


def test_parquet_keeps_codes_as_they_were_written(tmp_path):
    path = tmp_path / "site.parquet"
    rows = """VALUES (123456789012345678, 250.1::FLOAT, encode('Zürich'), -99.9::FLOAT, 1),
        (123456789012345679, 250.2::FLOAT, NULL, 0.5::FLOAT, 0)"""
    duckdb.sql(f"FROM ({rows}) t(card, icd, city, dose, sick)").write_parquet(str(path))
    settings = TableSettings(categorical=["card", "icd"], missing=[-99.9])
    assert content(read_table(path, settings))[0] == {
        "card": ["123456789012345678", "123456789012345679"],
        "icd": ["250.1", "250.2"],
        "city": ["Zürich", None],
        "dose": [None, 0.5],
    }


@pytest.mark.parametrize(
    ("stored", "is_refused"), [(b"", True), (b"<v>0</v>", True), (b"<v>4</v>", False)]
)
def test_a_formula_must_have_been_calculated(tmp_path, stored, is_refused):
    book, path = openpyxl.Workbook(), tmp_path / "site.xlsx"
    for row in [], ["dose", "twice", "sick"], [1, 2, 0], [2, "=2*B4", 1]:
        book.active.append([None, *row])
    book.save(tmp_path / "plain.xlsx")
    with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(path, "w") as edited:
        for name in plain.namelist():
            edited.writestr(name, re.sub(rb"<v ?/>|<v></v>", stored, plain.read(name)))
    if is_refused:
        with pytest.raises(InputError, match=r"'twice', row 4 .* never calculated"):
            read_table(path, TableSettings())
        assert list(read_table(path, TableSettings(ignore=["twice"])).features) == ["dose"]
    else:
        assert cells(read_table(path, TableSettings()).features["twice"]) == [2, 4]


@pytest.mark.parametrize("first", ["young", "31"])
def test_further_header_rows_are_not_data(read, first):
    body = f"{first},north,Yes\n{first},south,No\n" * 15
    text = f"Title\nQ1,Q2,back\nYour age,Your region,Come back?\nid one,id two,id three\n{body}"
    with pytest.raises(InputError, match=r"row 3 .*'Your age'.*data\.header_rows = 3"):
        read(text, label="back")
    assert content(read(text, label="back", header_rows=3)) == content(read(f"Q1,Q2,back\n{body}"))
    with pytest.raises(InputError, match="row 32 repeats the header"):
        read(f"Q1,Q2,back\n{body}" * 2)


def test_a_sites_own_settings_apply_in_order(read):
    text = "Fieber,sex,score,seen,Krank\n212,m,9,20240102,ja\n-1,w,-1,20240315,nein\n"
    settings = {
        "label": "sick",
        "date_format": "%Y%m%d",
        "rename": {"fieber": "fever", "Krank": "sick"},
        "recode": {"sex": {"m": 0, "w": 1}, "sick": {"ja": 1, "nein": 0}},
        "missing_in": {"Fever": [-1]},
        "factors": {"fever": 0.5},
        "offsets": {"fever": -6},
    }
    features = {"fever": [100, None], "sex": [0, 1], "score": [9, -1], "seen": [45293, 45366]}
    trained = read(text, **settings)
    for records in trained, read(text, schema_of(trained), **settings):
        assert content(records) == (features, ["1", "0"])


@pytest.mark.parametrize(
    "settings",
    [
        {"rename": {"dos": "x"}},
        {"factors": {"dos": 2}},
        {"missing_in": {"dos": [9]}},
        {"recode": {"dos": {1: 2}}},
        {"group": "dos"},
    ],
)
def test_a_setting_for_no_column_is_refused(read, settings):
    with pytest.raises(InputError, match="Is 'dose' meant"):
        read(CLEAN, **settings)


@pytest.mark.parametrize(("old", "new"), [(b"(2,), }", b"(2,, } "), (b"a\0\0\0", b"a\0\0\xff")])
def test_an_npz_with_a_damaged_array_is_refused(tmp_path, old, new):
    np.save(tmp_path / "y.npy", ["a", "b"])
    with ZipFile(tmp_path / "site.npz", "w") as archive:
        for name in "x.npy", "y.npy":
            archive.writestr(name, (tmp_path / "y.npy").read_bytes().replace(old, new))
    with pytest.raises(InputError, match="damaged"):
        read_table(tmp_path / "site.npz", TableSettings())
