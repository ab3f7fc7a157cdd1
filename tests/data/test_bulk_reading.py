"""Reading in bulk gives exactly what reading row by row gives: values, facts, warnings, errors."""

import random
from dataclasses import asdict

import pytest

from robfed_client.reading import bulk, grid, open_content, read_table, regular
from robfed_client.reading.table import Numerals
from robfed_common.data.digest import digest
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError
from robfed_server.setup.alignment import agree

COLUMNS = {
    "measured": lambda draw: f"{draw.gauss(5, 3):.2f}",
    "exact": lambda draw: repr(draw.gauss(0, 1) * 10 ** draw.randint(-20, 20)),
    "doubtful": lambda draw: f"{draw.uniform(1, 99):.3f}",
    "count": lambda draw: str(draw.randint(-3, 500)),
    "flag": lambda draw: draw.choice("01"),
    "code": lambda draw: f"{draw.randint(0, 99):03}",
    "ward": lambda draw: draw.choice(["A", "b c", "Zürich", "NA", "x,y;z", 'a "b"']),
    "seen": lambda draw: f"2024-03-{draw.randint(10, 28)}",
    "patient_id": lambda draw: str(draw.randint(0, 40)),
    "share": lambda draw: f"{draw.randint(0, 99)}%",
    "blank": lambda draw: "",
}
ODD_CELLS = [
    *("", "NA", "nan", "Nan", "-nan", "nan(1)", "inf", "1e999", "1e40", ".", "-", "?", "unknown"),
    *("1_000", "+-1", "+1", "-0", "1e5", ".5", "5.", "3.0", "007", "0x1F", "1,5", "1.234", "1,234"),
    *("1,234.5", " 1", "1 ", " NA", "\t1", "１", "−1", "5%", "<5", "-99", "\x1a1.5", "\0", "total"),
    *("#UNCALCULATED!", "two\nlines", "a\rb", "9" * 20, "0.1" + "0" * 30 + "1"),
]
SETTINGS = [
    *({"missing": ["unknown", "-99"]}, {"decimal": "."}, {"decimal": ","}, {"label": None}),
    *({"label_type": "number"}, {"where": "measured > 6"}, {"where": "measured > 99"}),
    *({"derive": {"twice": "2 * measured"}}, {"ignore": ["measured", "patient_id"]}),
    *({"use": ["measured"]}, {"categorical": ["measured"]}, {"group": "measured"}),
    *({"missing_in": {"measured": ["<5", 3]}}, {"recode": {"measured": {"<5": 2.5}}}),
    *({"factors": {"measured": 2}}, {"date_format": "%Y%m%d"}, {"rename": {"measured": "m"}}),
]


def odd_file(draw):
    """Returns a file's text, which is regular but for an oddity or two, often far down."""
    names = draw.sample(sorted({*draw.sample(sorted(COLUMNS), 4), "measured"}), 4)
    names = [*dict.fromkeys([*names, "measured"])]
    delimiter, count = draw.choice(",,;\t|"), draw.choice([60, 150, 300])
    mark = "," if delimiter != "," and draw.random() < 0.4 else "."
    gap, quotes_all = draw.choice(["", "", "NA", "."]), draw.random() < 0.15

    def cell(name):
        return gap if draw.random() < 0.03 else COLUMNS[name](draw).replace(".", mark)

    def line(cells):
        needs_quotes = {delimiter, '"', "\n", "\r"}.intersection
        quoted = (
            f'''"{c.replace('"', '""')}"''' if quotes_all or needs_quotes(c) else c for c in cells
        )
        return delimiter.join(quoted)

    rows = [[*map(cell, names), draw.choice("01")] for _ in range(count)]
    for _ in range(draw.choice([0, 1, 1, 2])):
        draw.choice(rows)[draw.randrange(len(names) + 1)] = draw.choice(ODD_CELLS)
    header, lines = line([*names, "y"]), list(map(line, rows))
    at, blank = draw.randrange(count - 1), delimiter * len(names)
    oddities = [
        *([""], [blank], [blank.replace(delimiter, f'""{delimiter}')], [header], [lines[at] + '"']),
        *(
            [lines[at] + delimiter],
            [f"{lines[at]}{delimiter}x", blank[1:] + "1"],
            [" " + lines[at]],
        ),
        *([f'"a" {blank}1'], [f'a"b{blank}1'], [f' "a"{blank}1'], [f"#{lines[at]}"]),
    ]
    lines[at:at] = draw.choice([*oddities, *[[]] * 30])
    above = draw.choice([*[[header]] * 8, ["A title", "", header], ['"A\ntitle"', header], []])
    below = draw.choice([*[[""]] * 6, [], ["", "", ""], [f"Total{blank}1", ""]])
    text = draw.choice(["\n", "\n", "\r\n"]).join([*above, *lines, *below])
    return draw.choice(["", "", "\ufeff"]) + text


@pytest.fixture
def outcome(monkeypatch, caplog):
    """Returns all that comes of reading a file, in bulk or not."""
    monkeypatch.setattr(grid, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(regular, "_STRETCH", 512)
    caplog.set_level("INFO", "robfed")

    def read(file, settings, schema=None, *, in_bulk):
        monkeypatch.setattr(bulk, "LEAST_BYTES", 0 if in_bulk else 2**60)
        caplog.clear()
        try:
            found = read_table(file, settings, schema=schema)
        except InputError as error:
            return None, str(error)
        groups = found.groups and (found.groups.values, found.groups.codes.tolist())
        counts = found.rows_read, found.filtered, found.unlabelled, found.numbers.tolist()
        facts = asdict(found.inspection), found.label_column, caplog.messages
        return found, (digest(Shard(found)), groups, counts, facts)

    return read


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 150), marks=pytest.mark.slow)])
def test_an_odd_file_is_read_alike(outcome, monkeypatch, tmp_path, seeds):
    file, tables, table = tmp_path / "odd.csv", [], bulk._Bulk.table
    monkeypatch.setattr(bulk._Bulk, "table", lambda self: tables.append(table(self)) or tables[-1])
    in_bulk = 0
    for seed in seeds:
        draw = random.Random(seed)
        file.write_bytes(odd_file(draw).encode())
        settings = TableSettings(**{"label": "y"} | draw.choice([*SETTINGS, *[{}] * 12]))
        records, expected = outcome(file, settings, in_bulk=False)
        assert outcome(file, settings, in_bulk=True)[1] == expected, seed
        in_bulk += bool(tables and tables.pop())
        if records and seed % 3 == 0 and len(records) > 20:
            schema = agree({"a": Shard(records).describe()}, settings, 0).schema
            one, other = (outcome(file, settings, schema, in_bulk=way)[1] for way in (False, True))
            assert one == other, seed
    assert in_bulk > len(seeds) / 4


@pytest.mark.slow
@pytest.mark.parametrize("mark", ".,")
def test_each_odd_cell_far_down_is_read_alike(outcome, tmp_path, mark):
    file, settings = tmp_path / "odd.csv", TableSettings(label="y")
    lines = "".join(f"a;{at}{mark}5;{at % 7};{at % 2}\n" for at in range(150))
    for cell in ODD_CELLS:
        for last in f"a;{cell};1;0\n", f"a;1;{cell};0\n":
            file.write_bytes(f"ward;dose;visits;y\n{lines}{last}".encode())
            one, other = (outcome(file, settings, in_bulk=way)[1] for way in (False, True))
            assert one == other, last


@pytest.mark.parametrize(
    "line", ["{0}.25,{0},a,1\n", '"{0},5";{0};"a ""b""";1\r\n', "{0}.5\tNA\ta\t1\n"]
)
def test_the_numbers_of_a_large_export_are_not_split_row_by_row(tmp_path, monkeypatch, line):
    monkeypatch.setattr(bulk, "LEAST_BYTES", 2**10)
    header = next(sign for sign in ";\t," if sign in line).join(["dose", "visits", "ward", "y\n"])
    file = tmp_path / "large.csv"
    file.write_text(header + "".join(map(line.format, range(500))), newline="")
    if line.endswith("\r\n"):
        file.write_bytes(file.read_bytes().replace(b"y\n", b"y\r\n"))
    with open_content(file, TableSettings()) as table:
        dose = dict(table.columns)["dose"]
        assert isinstance(dose, Numerals)
        assert dose.values[-1] == pytest.approx(499.4, abs=0.2)
