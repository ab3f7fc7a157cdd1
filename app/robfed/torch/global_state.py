"""PyTorch's generator and its choice of kernels belong to the process, which threads share.

A round is scored while the next one runs, and neither may change the other's bits.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_drawing = threading.RLock()

# A readers-writer lock. Whoever needs other kernels waits until no thread uses the usual ones.
_kernels = threading.Condition()
_readers: set[int] = set()


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Makes PyTorch draw from `seed`, and restores the caller's generators afterwards."""
    with _drawing:
        if device is not None and device.type == "cpu":  # spares a visit to each GPU
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                yield
        else:
            with torch.random.fork_rng():
                torch.manual_seed(seed)
                yield


@contextmanager
def usual_kernels() -> Iterator[None]:
    """Keeps other threads from switching PyTorch's kernels while the context lasts."""
    with _kernels:
        _readers.add(threading.get_ident())
    try:
        yield
    finally:
        with _kernels:
            _readers.discard(threading.get_ident())
            _kernels.notify_all()


@contextmanager
def twice_differentiable_kernels() -> Iterator[None]:
    """Switches to kernels that have second derivatives, once no thread uses the usual ones.

    Fused attention and cuDNN's recurrent layers have no second derivative.
    """
    with _kernels:
        _kernels.wait_for(lambda: not _readers)
        with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
            yield
