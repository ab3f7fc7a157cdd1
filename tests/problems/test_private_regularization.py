import numpy as np
import pytest

from support.small import attackers, run, statuses

TASK = "task={kind='learn-regularization', l2=0.1, dtype='float64'}", "data.validation=200"
PRIVATE = "task.outer=private"


def shared_outer(result):
    return np.load(result.folder / "model.npz")["outer"]


def private_outers(result):
    return [np.load(path)["outer"] for path in result.folder.glob("clients/*/outer.npz")]


@pytest.mark.parametrize("algorithm", ["rob-fedbob", "single-loop", "implicit"])
def test_with_no_liar_each_client_learns_the_shared_coefficients(tmp_path, algorithm):
    """The gradient in x depends on the models alone, and on no client's rows."""
    settings = *TASK, f"algorithm={algorithm}", "defense.rule=mean", "rounds=3", "clients.count=3"
    shared, private = run(tmp_path / "a", *settings), run(tmp_path / "b", *settings, PRIVATE)
    assert np.ptp(shared_outer(shared)) > 1e-4
    assert not shared_outer(private).size
    np.testing.assert_allclose(private_outers(private), [shared_outer(shared)] * 3)
    np.testing.assert_allclose(private.model.parameters, shared.model.parameters, atol=1e-9)


@pytest.mark.parametrize("outer", ["shared", "private"])
def test_a_liar_has_a_say_in_shared_coefficients_alone(tmp_path, outer):
    def model(scale):
        liar = attackers(1, "bit-flip", f"scale={scale}", "only=['outer-gradient']")
        settings = *TASK, f"task.outer={outer}", "defense.rule=mean", "rounds=3", liar
        return run(tmp_path / str(scale), *settings).model.parameters

    assert np.allclose(model(1000), model(-1)) == (outer == "private")


def test_the_audit_assumes_no_ridge_that_the_clients_have_shed_and_still_convicts(tmp_path):
    result = run(tmp_path, *TASK, PRIVATE, "rounds=30", attackers(1, "bit-flip"))
    assert np.min(private_outers(result)) < np.log(0.01)
    assert "excluded" not in statuses(result, hostile=False)
    assert statuses(result, hostile=True) == {"excluded"}
    assert result.metrics["accuracy"] > 0.9
