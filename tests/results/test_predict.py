import csv
import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import robfed

WARD = "<img src=x onerror=alert(1)>"
ROWS = [[1.5, "calm"], [-999, "</td><script>"], [-2.25, "calm"]]
FILE = f"{WARD.upper()};note;Dose\ncalm;a;1,5\n\n</td><script>;b;-999\ncalm;c;-2,25\n"


@pytest.fixture(scope="module")
def expected(clinic):
    """From `coef` and `intercept` alone, as someone without robfed would work it out."""
    saved = np.load(clinic.folder / "model.npz")
    assert clinic.model.feature_names == ["dose", f"{WARD}=</td><script>", f"{WARD}=calm"]
    fill = clinic.model._spec.agreed.columns[0].fill
    assert abs(fill) < 0.3
    features = np.array([[1.5, 0, 1], [fill, 1, 0], [-2.25, 0, 1]])
    return expit(features @ saved["coef"][0] + saved["intercept"][0])


FORMS = {
    "lists": ROWS,
    "array": np.array(ROWS, dtype=object),
    "dicts": [{WARD: ward, "DOSE": dose, "spare": 1} for dose, ward in ROWS],
    "columns": {WARD: [ward for _, ward in ROWS], "dose": ["1,5", None, "-2,25"]},
    "records": np.array(list(map(tuple, ROWS)), dtype=[("dose", float), (WARD, "U20")]),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_in_memory_are_read_with_the_settings_of_the_run(clinic, expected, form):
    model = robfed.load_model(clinic.folder)
    np.testing.assert_allclose(model.predict_proba(FORMS[form])[:, 1], expected)
    assert model.predict(FORMS[form]).tolist() == model.classes[(expected > 0.5) * 1].tolist()


def test_a_data_frame(clinic, expected):
    frame = pd.DataFrame({WARD: [ward for _, ward in ROWS], "dose": [1.5, None, -2.25]})
    for each in frame, frame.convert_dtypes(), frame.astype({WARD: "category"}):
        np.testing.assert_allclose(clinic.model.predict_proba(each)[:, 1], expected)


def test_one_row_as_a_dict(clinic, expected):
    [[_, chance]] = clinic.model.predict_proba({"dose": 1.5, WARD: "calm"})
    assert chance == pytest.approx(expected[0])


@pytest.mark.parametrize(
    "rows", [[], {}, [1.5, "calm"], [[1.5]], {"dose": [1]}, None, "absent.csv"]
)
def test_rows_that_do_not_fit_are_refused(clinic, rows):
    with pytest.raises(robfed.InputError):
        clinic.model.predict(rows)


def test_the_command_prints_csv_that_a_spreadsheet_will_not_run(
    clinic, expected, command, tmp_path
):
    (tmp_path / "new.csv").write_text(FILE)
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed, _ = command(
        "predict", clinic.folder, tmp_path / "new.csv", "--numbered", env=ascii_only
    )
    header, *rows = csv.reader(io.StringIO(printed))
    assert header == ["prediction", "p_=1+1", "p_gesünder", "row"]
    assert [row[0] for row in rows] == ["'=1+1", "'=1+1", "gesünder"]
    assert [row[3] for row in rows] == ["2", "4", "5"]
    np.testing.assert_allclose([float(row[2]) for row in rows], expected, rtol=1e-6)


def test_a_file_that_is_written_differently_needs_its_own_settings(
    clinic, expected, command, tmp_path
):
    file = tmp_path / "new.csv"
    file.write_text(FILE.replace(",", ".").replace(";", ","))
    with pytest.raises(robfed.InputError, match=r"row 2: '1\.5' .* data\.decimal"):
        clinic.model.predict(file)
    printed, _ = command("predict", clinic.folder / "model.npz", file, "--set", "data.decimal=")
    assert float(printed.splitlines()[1].split(",")[2]) == pytest.approx(expected[0])
    with pytest.raises(robfed.InputError, match="part of the model"):
        robfed.load_model(clinic.folder, data={"scales": {"dose": [0, 1]}})


def test_folders_without_a_sound_model(clinic, tmp_path):
    with pytest.raises(robfed.InputError, match="not a run's folder"):
        robfed.load_model(tmp_path)
    file = shutil.copy(clinic.folder / "model.npz", tmp_path)
    saved = dict(np.load(file))
    for change, message in [
        ({"format": 99}, "Upgrade robfed"),
        ({"recipe": "{}"}, "not a robfed model"),
        ({"parameters": np.zeros(7)}, "7 parameters"),
        ({"parameters": np.array([print])}, "damaged"),
    ]:
        np.savez(file, **saved | change)
        with pytest.raises(robfed.InputError, match=message):
            robfed.load_model(tmp_path).predict(ROWS)
