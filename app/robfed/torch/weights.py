"""A module as a flat vector: its trainable parameters, and then its running statistics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from robfed_common.arrays import Arrays, Vector
from robfed_common.errors import InputError
from robfed_common.trainer.layout import misfit

_MIN_VARIANCE = 1e-12


class Weights:
    """A module's trainable parameters and running statistics, read and written as one vector.

    A tied parameter appears once. `statistics` names the buffers that belong to the model.
    """

    def __init__(self, module: nn.Module, statistics: Sequence[str]) -> None:
        self._module, self._statistics = module, statistics
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        self._constants = {
            name: buffer.clone()
            for name, buffer in module.named_buffers()
            if name not in statistics
        }

    @property
    def statistics(self) -> list[Tensor]:
        """Returns the buffers of running statistics.

        They are looked up each time, since a layer may replace its buffer.
        """
        return [self._module.get_buffer(name) for name in self._statistics]

    def read(self) -> Vector:
        return flat([*self.parameters, *self.statistics])

    def load(self, model: Vector) -> None:
        tensors = [*self.parameters, *self.statistics]
        with torch.no_grad():
            for tensor, piece in zip(tensors, self.split(model), strict=True):
                tensor.copy_(piece)

    def split(self, vector: Vector) -> list[Tensor]:
        """Returns views of `vector`, shaped as the module's tensors."""
        tensors = [*self.parameters, *self.statistics]
        whole = torch.from_numpy(np.require(vector, None, ["C", "W"]))  # no tensor is read-only
        pieces = whole.to(tensors[0].device).split([each.numel() for each in tensors])
        return list(map(Tensor.view_as, pieces, tensors))

    def named(self, *, with_frozen: bool) -> Arrays:
        """Returns copies of the tensors, by their names in `state_dict`.

        A tied parameter appears under each of its names.
        """
        trained = set(map(id, (*self.parameters, *self.statistics)))
        return {
            name: tensor.detach().to_dense().cpu().numpy().copy()
            for name, tensor in self._module.state_dict(keep_vars=True).items()
            if isinstance(tensor, Tensor) and (with_frozen or id(tensor) in trained)
        }

    def from_named(self, tensors: Arrays) -> Vector:
        """Returns the vector that has these tensors. Any frozen ones must be as they are here."""
        trained, own = self.named(with_frozen=False), self.named(with_frozen=True)
        if fault := misfit(tensors, {k: own[k] for k in own if k in trained or k in tensors}):
            raise InputError(f"The model to start from {fault.replace('`initial`', 'the module')}.")
        for name in tensors.keys() - trained.keys():
            if own[name].dtype.kind == "f" and not np.allclose(own[name], tensors[name]):
                raise InputError(
                    f"The model to start from has other values in {name}, which is not trained "
                    "and so does not travel. Load it in `build`."
                )
        values = {name: torch.tensor(tensors[name]) for name in trained}
        self._module.load_state_dict(values, strict=False)
        return self.read()

    def with_positive_variances(self, statistics: Vector) -> Vector:
        is_variance = [name.endswith("running_var") for name in self._statistics]
        floors = np.where(is_variance, _MIN_VARIANCE, -np.inf).astype(statistics.dtype)
        return np.maximum(statistics, floors.repeat([each.numel() for each in self.statistics]))

    @contextmanager
    def training(self) -> Iterator[None]:
        """Puts the module in training mode while the context lasts.

        Only the statistics keep any change, so a request can be repeated.
        """
        self._module.train()
        try:
            yield
        finally:
            self._module.eval()
        for name, constant in self._constants.items():
            buffer = self._module.get_buffer(name)
            if not buffer.is_floating_point():  # a counter, such as `num_batches_tracked`
                buffer.copy_(constant)
            elif not torch.equal(buffer, constant):
                raise InputError(
                    f"Training changes the buffer {name}, which is not part of the model. "
                    "Add it to what the problem's running_statistics returns."
                )


def normalisation_statistics(module: nn.Module) -> list[str]:
    """Names the buffers that BatchNorm and InstanceNorm layers update in training."""
    names = []
    for name, buffer in module.train().named_buffers():
        path, _, last = name.rpartition(".")
        layer = module.get_submodule(path)
        if last in ("running_mean", "running_var") and layer.training and buffer.numel():
            if getattr(layer, "momentum", 0) is None:
                raise InputError(
                    f"The layer {path} has momentum=None, which needs a count of all the batches "
                    "so far. Give it a momentum, such as 0.1."
                )
            names.append(name)
    module.eval()
    return names


def batch_norm(module: nn.Module) -> str | None:
    """Names the first layer that, in its present mode, normalises by a batch's own statistics."""
    layers = ((name, each) for name, each in module.named_modules() if isinstance(each, _BatchNorm))
    return next((name for name, each in layers if each.training or each.running_mean is None), None)


def flat(tensors: Sequence[Tensor]) -> Vector:
    """Concatenates the tensors into one NumPy vector."""
    pieces = [each.detach().to_dense().reshape(-1) for each in tensors]
    return np.asarray(torch.cat(pieces).cpu().numpy())
