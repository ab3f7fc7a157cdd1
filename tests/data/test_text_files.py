"""The layout of a text file: its encoding, its delimiter, its header and its rows."""

import pytest

from robfed_common.errors import InputError
from support.tables import CLEAN, EXPECTED, NAMES, cells, content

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


def test_a_wide_file_with_decimal_commas(read):
    text = ";".join(f"gene {k}" for k in range(900)) + ";y\n" + ("0,25;" * 900 + "a\n") * 3
    assert content(read(text))[0] == {f"gene {k}": [0.25] * 3 for k in range(900)}


@pytest.mark.parametrize("first", ["young", "31"])
def test_further_header_rows_are_not_data(read, first):
    body = f"{first},north,Yes\n{first},south,No\n" * 15
    text = f"Title\nQ1,Q2,back\nYour age,Your region,Come back?\nid one,id two,id three\n{body}"
    with pytest.raises(InputError, match=r"row 3 .*'Your age'.*data\.header_rows = 3"):
        read(text, label="back")
    assert content(read(text, label="back", header_rows=3)) == content(read(f"Q1,Q2,back\n{body}"))
    with pytest.raises(InputError, match="row 32 repeats the header"):
        read(f"Q1,Q2,back\n{body}" * 2)
