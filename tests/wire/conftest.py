from faults.conftest import robfed

__all__ = ["robfed"]
