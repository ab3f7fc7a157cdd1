"""Custom problems and PyTorch modules under a privacy budget."""

from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

import robfed
from robfed_client.privacy import private_behavior
from robfed_client.site.joining import open_kit
from robfed_common.data.rows import Rows
from robfed_common.data.schema import NumberColumn, Schema
from robfed_common.privacy.clipping import clipped_sum
from robfed_common.privacy.operations import PrivateGradient, SampledGradient
from robfed_common.protocol.briefing import Briefing
from robfed_common.settings.plugins import load_function
from support.harness import in_memory, tiny
from support.prying import SCHEMA, ask, asking_anything, patients, study

pytest.importorskip("dp_accounting")
pytest.importorskip("torch")

MODULES = Path(__file__).parents[1] / "support/modules.py"
RANDOM = np.random.default_rng(0)
FEATURES, LABELS, WEIGHTS = RANDOM.normal(size=(9, 6)), np.arange(9) % 3, RANDOM.random(9)


def network(layer):
    setup = robfed.Setup(6, 3, np.dtype(float), training_mode=True)
    return load_function(f"{MODULES}:Network")(setup, layer)


def row_by_row(problem, model, places, clip):
    """By ordinary autograd, in evaluation mode."""
    rows = (Rows(FEATURES[[at]], LABELS[[at]]) for at in places)
    gradients = np.array([problem.lower(np.zeros(0), model, row).model_gradient for row in rows])
    norms = np.linalg.norm(gradients, axis=1)
    return WEIGHTS[places] * np.minimum(1, clip / norms) @ gradients


def private(folder, name, *settings):
    task = "task.kind=custom", f"task.factory={MODULES}:{name}"
    return tiny(folder, *task, "privacy.epsilon=30", "data.classes=[0,1,2]", *settings)


@pytest.mark.parametrize(
    "layer", ["convolution", "attention", "recurrent", "tied", "remembering", "two-names", "listed"]
)
def test_each_row_s_own_gradient_is_clipped(monkeypatch, layer):
    monkeypatch.setattr("robfed.torch.clipping._CHUNK_ROWS", 4)
    problem = network(layer)
    for clip in (0.01, 1.5, 100):
        model = problem.initial_model() + 0.1 * np.cos(clip)
        found = problem.clipped_gradient_sum(model, Rows(FEATURES, LABELS, seed=1), clip, WEIGHTS)
        np.testing.assert_allclose(
            found, row_by_row(network(layer), model, range(9), clip), atol=1e-9
        )


@pytest.mark.parametrize(("layer", "is_fast"), [("dropout", True), ("listed", False)])
def test_vmap_is_used_where_it_is_right(layer, is_fast):
    assert network(layer)._checked_row_gradients(is_training=True)._is_vectorised == is_fast


def test_class_weights_count_on_single_rows_and_at_sites_of_one_class():
    import torch

    problem = load_function(f"{MODULES}:Balanced")(robfed.Setup(6, 3, np.dtype(float)))
    labels, model = np.repeat([0, 1, 2], [6, 2, 1]), problem.initial_model()
    loss = problem.lower_loss(None, torch.tensor(FEATURES), torch.tensor(labels))
    pooled = torch.cat([e.ravel() for e in torch.autograd.grad(loss, problem.module.parameters())])
    sites = [Rows(FEATURES[labels == c], labels[labels == c]) for c in range(3)]
    by_site = sum(len(s) / 9 * problem.lower(np.zeros(0), model, s).model_gradient for s in sites)
    by_row = problem.clipped_gradient_sum(model, Rows(FEATURES, labels), 1e6, np.ones(9)) / 9
    np.testing.assert_allclose(by_site, pooled)
    np.testing.assert_allclose(by_row, pooled)


def test_sparse_rows_give_the_same():
    problem, rows = network("plain"), Rows(csr_array(FEATURES), LABELS)
    found = problem.clipped_gradient_sum(model := problem.initial_model(), rows, 1, WEIGHTS)
    np.testing.assert_allclose(found, row_by_row(problem, model, range(9), 1))


def test_dropout_follows_the_sample_s_seed():
    problem = network("dropout")
    one, again, other = (
        clipped_sum(problem, problem.initial_model(), Rows(FEATURES, LABELS, seed=seed), 1, WEIGHTS)
        for seed in (1, 1, 2)
    )
    assert np.array_equal(one, again)
    assert not np.allclose(one, other)


@pytest.mark.parametrize(("layer", "cell"), [("plain", np.inf), ("plain", np.nan), ("touchy", 999)])
def test_a_row_that_fails_counts_as_zero(layer, cell):
    problem, features = network(layer), FEATURES.copy()
    features[4, 0], model = cell, problem.initial_model()
    found = clipped_sum(problem, model, Rows(features, LABELS, seed=1), 1, WEIGHTS)
    np.testing.assert_allclose(found, row_by_row(problem, model, [0, 1, 2, 3, 5, 6, 7, 8], 1))
    assert not clipped_sum(problem, model, Rows(features[:0], LABELS[:0]), 1, WEIGHTS[:0]).any()


def test_epsilon_alone_trains_a_module(tmp_path):
    config = private(tmp_path, "Network", "task.options.layer=dropout", "rounds=20")
    in_memory(config, tmp_path / "out")
    summary = robfed.Result(tmp_path / "out").summary
    assert summary["algorithm"] == "private-sgd"
    assert summary["metrics"]["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Unbounded", [], "Unbounded .* does not define clipped_gradient_sum"),
        ("Unbounded", ["algorithm=private-gd"], "does not define clipped_gradient_sum"),
        ("Unclipped", [], "Unclipped.clipped_gradient_sum must .* clipped"),
        ("Network", ["task.options.layer=batch-norm"], "BatchNorm .* mix rows. Use GroupNorm"),
        ("Ranking", [], "each row is clipped alone.* no mean over the rows"),
        ("Unchecked", ["task.options.layer=untracked"], "layer 0 is a BatchNorm"),
    ],
)
def test_the_coordinator_refuses_what_is_not_bounded(tmp_path, name, settings, message):
    with pytest.raises(robfed.InputError, match=message):
        in_memory(private(tmp_path, name, *settings), tmp_path / "out")


def test_a_site_refuses_it_too(provision, tmp_path):
    factory = f"{MODULES}:Unbounded"
    config = study("a", "b", epsilon=4) | {"task": {"kind": "custom", "factory": factory}}
    home = provision(config).kit("a")
    kit = open_kit(home, data=patients(tmp_path / "a.csv"), factory=factory)
    site = kit.gate(home, None, kit.runtime(home))
    age = NumberColumn(name="age", mean=0, deviation=1, fill=0)
    schema = Schema(classes=("ill", "well"), columns=(age,))
    site.brief(Briefing("0123abcd", schema.model_dump_json(), 1000, ()))
    refusal = ask(site, SampledGradient(np.ones(6), 1, 30, 4, 0))
    assert refusal.key == "epsilon"
    assert "Unbounded has no bounded sensitivity" in refusal.reason


def test_small_entries_count_in_a_float32_norm():
    import torch

    from robfed.torch.clipping import RowGradients
    from support.modules import Wide

    one, module = torch.ones(1), Wide()
    total = RowGradients(module, module.forward).clipped_sum(one[None], one, 1.0, one)
    assert float(total.norm()) == pytest.approx(1, abs=1e-5)


def test_a_loss_s_own_draws_are_secret_on_whole_shards_too(provision, tmp_path, monkeypatch):
    monkeypatch.setattr(private_behavior, "with_noise", lambda exact, *rest: exact)
    task = {"kind": "custom", "factory": f"{MODULES}:Augmented"}
    home = provision(study("a", "b", epsilon=4) | {"task": task}).kit("a")
    file = patients(tmp_path / "a.csv", first=("more", str))
    kit = asking_anything(open_kit(home, data=file, factory=task["factory"]))
    more = NumberColumn(name="more", mean=0, deviation=300, fill=0)
    schema = SCHEMA.model_copy(update={"columns": (*SCHEMA.columns, more)})
    directions = []
    for out in "aab":  # each has its own secret
        site = kit.gate(home, None, kit.runtime(tmp_path / out))
        site.brief(Briefing("0123abcd", schema.model_dump_json(), 1000, ()))
        (mean,) = ask(site, PrivateGradient(np.zeros(14), 1, 0.1)).vectors
        directions.append(mean / np.linalg.norm(mean))
    assert np.array_equal(*directions[:2])
    assert not np.allclose(*directions[1:], atol=1e-3)
