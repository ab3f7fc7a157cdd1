"""A module's outputs keep their meaning, whichever labels each site holds."""

import numpy as np
import pytest

import robfed
from robfed_common.data.profile import Profile
from robfed_server.setup.class_order import agree_order
from robfed_server.training.label_checks import label_skew
from support.small import sites

QUIET = {"report": False, "baselines": False, "evaluate_every": 100}


@pytest.fixture
def run_grades(torch_problems, tmp_path):
    def run_grades(held, **data):
        for name, indices in held.items():
            (tmp_path / name).write_text(indices)
        config = {
            "rounds": 20,
            "algorithm": "sgd",
            "data": data,
            "task": {"kind": "custom", "factory": f"{torch_problems}:Grades", "dataset": True},
            "clients": {"sites": [{"name": name, "file": str(tmp_path / name)} for name in held]},
            "output": QUIET,
        }
        return robfed.run(config, out=tmp_path / "run", transport="memory")

    return run_grades


@pytest.mark.parametrize(
    ("data", "outputs"),
    [({}, [0, 1, 2]), ({"classes": ["malignant", "normal", "benign"]}, [1, 2, 0])],
)
def test_saved_weights_keep_the_data_sets_own_indices(run_grades, data, outputs):
    from safetensors.numpy import load_file

    result = run_grades({"a": "0 1", "b": "1 2"}, **data)
    assert load_file(result.folder / "model.safetensors")["weight"].argmax(0).tolist() == outputs
    assert result.metrics["accuracy"] == 1
    assert not [warning for warning in result.summary["warnings"] if "order" in warning]


def test_structured_labels_are_sent_to_a_trainer(torch_problems, tmp_path):
    task = {"kind": "custom", "factory": f"{torch_problems}:Tags", "dataset": True}
    config = {"task": task, "clients": {"sites": [{"name": "a", "file": str(tmp_path)}]}}
    with pytest.raises(robfed.InputError, match=r"several labels, write a robfed\.Trainer"):
        robfed.run(config, out=tmp_path / "run", transport="memory")


def test_liars_cannot_choose_the_order():
    assert agree_order("abc", ["a", "b", "c", "cba"], 1) == tuple("abc")
    assert agree_order("abc", ["cab", "cab", "cb", "bac"], 1) == tuple("cab")


def test_an_item_that_is_not_finite_is_named(run_grades):
    with pytest.raises(robfed.InputError, match=r"Item 7 of .*damaged holds NaN"):
        run_grades({"a": "0 1 2", "damaged": "0 1 2"})


def test_batch_norm_is_refused_where_each_site_holds_one_class(torch_problems, tmp_path):
    features = np.random.default_rng(0).normal(size=(2, 40, 8))

    def run(name, *labels):
        task = {"factory": f"{torch_problems}:Zoo", "options": {"kind": "batch_norm"}}
        config = {"rounds": 1, "algorithm": "sgd", "task": {"kind": "custom", **task}}
        members = sites(tmp_path, *zip(features, labels, strict=True))
        config |= {"clients": {"sites": members}, "output": QUIET}
        summary = robfed.run(config, out=tmp_path / name, transport="memory").summary
        return [warning for warning in summary["warnings"] if "BatchNorm" in warning]

    with pytest.raises(robfed.InputError, match=r"100% of .* layer 1, a BatchNorm"):
        run("apart", np.zeros(40), np.ones(40))
    assert run("skewed", np.arange(40) < 5, np.arange(40) >= 5)
    assert not run("alike", np.arange(40) % 2, np.arange(40) % 2)


def test_skew_is_the_share_of_variance_between_sites_and_liars_cannot_make_it_up():
    def site(ill, well):
        return Profile(ill + well, 0, ("ill", "well"), (ill, well), 1, ())

    assert label_skew([site(10, 90), site(90, 10)], 0) == pytest.approx(0.4**2 / 0.25)
    assert label_skew([site(50, 50)] * 4 + [site(10**6, 0)], 1) == 0
