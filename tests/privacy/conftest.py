from deployment.conftest import provision

__all__ = ["provision"]
