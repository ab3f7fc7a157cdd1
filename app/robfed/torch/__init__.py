"""Problems written as a PyTorch module and its losses. Needs the `torch` extra."""

from robfed.torch.problem import TorchProblem

__all__ = ["TorchProblem"]
