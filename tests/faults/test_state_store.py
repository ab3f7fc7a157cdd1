import numpy as np
import pytest

from robfed_client.state_store import MAX_STATES, StateStore, claim_state_folder
from robfed_common.data.digest import digest
from robfed_common.errors import InputError
from robfed_common.files.storage import save_arrays


def opened(folder, rows=2):
    return StateStore(folder, {"outer": np.zeros(rows)}, write_ahead=True)


def count_up(store, exchange, durable=0):
    """Answers an exchange that adds 1 to the state."""
    store.forget_before(durable)
    state = {"outer": store.before(exchange)["outer"] + 1}
    store.record(exchange, state)
    return state["outer"][0]


def test_a_repeated_request_applies_once_even_across_a_restart(tmp_path):
    store = opened(tmp_path)
    assert [count_up(store, exchange) for exchange in (2, 3, 3, 4)] == [1, 2, 2, 3]
    assert count_up(opened(tmp_path), 4) == 3


def test_a_client_that_missed_rounds_goes_on_from_what_it_has(tmp_path):
    store = opened(tmp_path)
    count_up(store, 2)
    assert count_up(store, 50, durable=40) == 2


def test_a_coordinator_that_never_checkpoints_cannot_fill_the_disk(tmp_path):
    store = opened(tmp_path)
    for exchange in range(1, 100):
        count_up(store, exchange, durable=min(exchange - 1, 10))
    assert len(list(tmp_path.iterdir())) == MAX_STATES
    assert count_up(opened(tmp_path), 11, durable=10) == 11
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10.npz", "11.npz"]


def test_the_state_of_other_rows_is_refused(tmp_path):
    count_up(opened(tmp_path), 2)
    with pytest.raises(InputError, match="belongs to other rows"):
        opened(tmp_path, rows=3).before(3)


def test_a_state_of_a_later_release_is_refused_and_later_ones_are_kept(tmp_path):
    for exchange in (2, 3):
        save_arrays(tmp_path / f"{exchange}.npz", {"outer": np.ones(2)}, version=2)
    with pytest.raises(InputError, match="has format 2"):
        opened(tmp_path).before(3)
    assert (tmp_path / "3.npz").exists()


def test_a_runs_state_is_kept_for_the_member_and_rows_that_began_it(tmp_path):
    for _ in range(2):
        claim_state_folder(tmp_path / "run", lambda _: "north 1")
    for owner in ("south 1", "north 2"):
        with pytest.raises(InputError, match="another member or to other rows"):
            claim_state_folder(tmp_path / "run", lambda _, owner=owner: owner)


def test_an_earlier_releases_digest_is_taken_once_and_replaced(tmp_path):
    claim_state_folder(tmp_path / "run", lambda _: "north weak")
    claim_state_folder(tmp_path / "run", lambda of: "north 1" if of is digest else "north weak")
    with pytest.raises(InputError, match="other rows"):
        claim_state_folder(tmp_path / "run", lambda of: "north 2" if of is digest else "north weak")


def test_links_in_a_kit_are_not_written_through(tmp_path):
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "1.npz.partial").symlink_to(tmp_path / "precious")
    StateStore(tmp_path, {}, write_ahead=True).record(1, {"outer": np.ones(2)})
    assert (tmp_path / "precious").read_text() == "mine"
    (tmp_path / "state").symlink_to(tmp_path)
    with pytest.raises(InputError, match="behind a link"):
        claim_state_folder(tmp_path / "state" / "run", lambda _: "north")
