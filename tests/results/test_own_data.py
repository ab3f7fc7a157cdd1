"""Whole runs on tables, against scikit-learn on the same rows in one place."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import robfed
from robfed.config.loading import load_config
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles

RECIPE = Path(__file__).parents[2] / "examples/heart-disease.toml"


def pooled_auc(train, test):
    """scikit-learn with its defaults. The last column is the label."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(encoder, LogisticRegression(max_iter=1000))
    model.fit(train.iloc[:, :-1], train.iloc[:, -1])
    return roc_auc_score(test.iloc[:, -1], model.predict_proba(test.iloc[:, :-1])[:, 1])


def world_of(config):
    config = load_config(config)
    return build_dataset(config, Roles.of(config.clients, config.seed))


def check(result, expected):
    """Holds the model's exact score to scikit-learn's, and the reported one to it, but for bins."""
    exact = (result.summary.get("untrimmed_metrics") or result.metrics)["auc"]
    print(f"robfed {exact:.4f}, reported {result.metrics['auc']:.4f}, scikit-learn {expected:.4f}")
    assert exact == pytest.approx(expected, abs=0.005)
    assert result.metrics["auc"] == pytest.approx(exact, abs=0.001)


def test_four_hospitals(data_folder, tmp_path):
    for file in data_folder.glob("tabular/heart-disease/processed.*.data"):
        shutil.copyfile(file, tmp_path / file.name)
    spec = shutil.copy(RECIPE, tmp_path)
    result = robfed.run(spec, out=tmp_path / "run", transport="memory")

    train, test = [], []
    for shard in world_of(spec).shards.values():
        table = pd.read_csv(shard.train.origin, header=None, na_values="?").add_prefix("c")
        table["c13"] = table["c13"] > 0
        train.append(table.iloc[shard.train.numbers - 1])
        test.append(table.iloc[shard.held_out.numbers - 1])
    check(result, pooled_auc(pd.concat(train), pd.concat(test)))
    assert (result.summary["label_column"], result.summary["test_rows"]) == ("disease", 185)
    alone = result.summary["baselines"]["one site's rows, on average"]
    assert alone["auc"] < result.metrics["auc"] - 0.05


def test_adult_with_its_own_test_file(data_folder, tmp_path):
    files = {"source": "adult.data", "test": "adult.test"}
    files = {key: data_folder / "tabular/adult" / name for key, name in files.items()}
    config = {"data": files, "clients": {"count": 8}, "output": {"baselines": False}}
    result = robfed.run(config, out=tmp_path, transport="memory")
    train, test = (pd.read_csv(f, header=None, comment="|").add_prefix("c") for f in files.values())
    check(result, pooled_auc(train, test))


def test_bank_marketing(data_folder, tmp_path):
    file = data_folder / "tabular/bank-marketing/bank.csv"
    config = {"data": {"source": file}, "clients": {"count": 8}}
    result = robfed.run(config, out=tmp_path, transport="memory")
    table, tested = pd.read_csv(file, sep=";"), world_of(config).test.numbers - 2
    check(result, pooled_auc(table.drop(tested), table.iloc[tested]))
    guess = result.summary["baselines"]["class shares only"]
    assert guess["accuracy"] == pytest.approx((table["y"][tested] == "no").mean())


def test_two_wineries_with_different_classes(data_folder, tmp_path):
    files = sorted(data_folder.glob("tabular/wine-quality/*.csv"))
    sites = [{"name": file.stem, "file": file} for file in files]
    config = {"rounds": 8, "clients": {"sites": sites}, "output": {"baselines": False}}
    result = robfed.run(config, out=tmp_path, transport="memory")
    assert result.model.classes.tolist() == [3, 4, 5, 6, 7, 8, 9]
    assert result.model.predict_proba(files[0]).shape == (1599, 7)
    assert result.metrics["accuracy"] > 0.52  # the commonest class is 0.44 of the rows


def test_each_site_is_told_which_lines_of_its_file_are_wrong(tmp_path):
    random, sites, planted = np.random.default_rng(0), [], {}
    classes = ["@ill", "well"]
    for name in "north", "south":
        rows = random.normal(size=(240, 2)) + np.tile([[-2.5], [2.5]], (120, 1))
        wrong = (random.random(240) < 0.2) & (np.arange(240) < 200)
        lines = [f"{a:.2f},{b:.2f},{classes[(n + wrong[n]) % 2]}" for n, (a, b) in enumerate(rows)]
        text = ["Export of May", "", "a,b,state", *lines[:50], "", "0,0,?", *lines[50:200]]
        (tmp_path / f"{name}.csv").write_text("\n".join(text))
        (tmp_path / f"{name}-checked.csv").write_text("\n".join(["a,b,state", *lines[200:]]))
        files = {"file": tmp_path / f"{name}.csv", "validation": tmp_path / f"{name}-checked.csv"}
        sites.append({"name": name, **files})
        planted[name] = text, {text.index(lines[n]) + 1 for n in np.flatnonzero(wrong)}
    config = {"task": "clean-labels", "clients": {"sites": sites}}
    result = robfed.run(config, out=tmp_path / "run", transport="memory")

    assert "validation rows only" in result.summary["baselines"]
    for name, (text, wrong) in planted.items():
        with (result.folder / "clients" / name / "labels.csv").open() as file:
            listed = list(csv.DictReader(file))
        weights = [float(row["weight"]) for row in listed]
        assert (len(listed), weights) == (200, sorted(weights))
        assert {int(row["row"]) for row in listed[: len(wrong)]} == wrong
        assert all(row["suggested_label"] != row["label"] for row in listed[: len(wrong)])
        for row in listed:
            assert row["label"] == text[int(row["row"]) - 1].split(",")[2].replace("@", "'@")


def test_a_test_file_with_a_spare_column_must_name_its_label(tmp_path):
    (tmp_path / "train.csv").write_text("a,sick\n1,0\n2,0\n3,1\n4,1\n")
    (tmp_path / "test.csv").write_text("a,sick,checked\n1,0,1\n4,1,0\n")
    data = {"source": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
    config = {"data": data, "clients": {"count": 1}}
    with pytest.raises(robfed.InputError, match=r"data\.label"):
        robfed.run(config, out=tmp_path / "run", transport="memory")
    data["label"] = "sick"
    assert robfed.run(config, out=tmp_path / "run", transport="memory").metrics["accuracy"] == 1
