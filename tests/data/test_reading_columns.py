"""What a column's cells mean: numbers, dates, a site's own settings, and a known model's kinds."""

import logging

import pytest

from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError
from support.tables import CLEAN, cells, content, schema_of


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


def test_identifiers_and_dates_are_warned_of(read, caplog):
    rows = [f"{k + 7},p{k},2024-01-0{k % 9 + 1},{k * k % 17},{k % 2}\n" for k in range(40)]
    with caplog.at_level(logging.WARNING, "robfed"):
        findings = read("no,name,day,x,y\n" + "".join(rows)).inspection.findings
    assert [text.split("'")[1] for text in (*findings, *caplog.messages)] == ["no", "name", "day"]


def test_a_doubtful_last_column_is_not_taken_as_the_label_in_silence(read, caplog):
    with caplog.at_level(logging.WARNING, "robfed"):
        read("outcome,ward\n1,a\n0,b")
    assert "'ward' is taken as the label" in caplog.text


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
