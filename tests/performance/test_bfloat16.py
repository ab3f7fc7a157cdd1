import numpy as np
import pytest

import robfed
from robfed_common.protocol.bfloat16 import from_bfloat16, to_bfloat16
from robfed_common.protocol.messages import Answer
from robfed_common.wire import codec


def there_and_back(vector):
    frame = codec.encode_for_coordinator(to_bfloat16(Answer((vector,))))
    assert 0 < len(frame) - 2 * len(vector) < 32
    return from_bfloat16(codec.decode_from_client(frame), vector.dtype).vectors[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_keep_eight_bits_and_their_range(dtype):
    random = np.random.default_rng(0)
    vector = (random.standard_normal(10_000) * 10.0 ** random.integers(-30, 30, 10_000)).astype(
        dtype
    )
    untouched, received = vector.copy(), there_and_back(vector)
    errors = received / vector - 1
    assert received.dtype == dtype
    assert 2**-9 < np.abs(errors).max() <= 2**-8
    assert abs(errors.mean()) < 1e-4  # truncation would shrink every number
    np.testing.assert_array_equal(vector, untouched)


def test_finite_stays_finite_and_nan_stays_nan():
    received = there_and_back(np.array([np.finfo(np.float32).max, -1e99, 0, np.nan]))
    assert np.isfinite(received).tolist() == [True, True, True, False]


def test_a_narrow_run_learns_as_well_is_the_same_over_grpc_and_still_catches_nan(tmp_path):
    def run(name, transport, **network):
        config = {
            "rounds": 15,
            "data": {"source": "digits", "train": 300},
            "algorithm": {"kind": "fedsgd"},
            "clients": {"count": 5, "per_process": 4, "byzantine": [{"attack": "nan"}]},
            "network": network,
            "output": {"baselines": False, "report": False},
        }
        return robfed.run(config, out=tmp_path / name, transport=transport)

    exact = run("exact", "memory")
    narrow, remote = (run(way, way, bfloat16=True) for way in ("memory", "grpc"))
    coefs = [np.load(tmp_path / name / "model.npz")["coef"] for name in ("exact", "memory", "grpc")]
    np.testing.assert_array_equal(coefs[1], coefs[2])
    assert 0 < np.abs(coefs[1] - coefs[0]).max() < 0.01 * np.abs(coefs[0]).max()
    assert narrow.metrics["accuracy"] == pytest.approx(exact.metrics["accuracy"], abs=0.01)
    assert [client["status"] for client in remote.summary["clients"]].count("excluded") == 1
