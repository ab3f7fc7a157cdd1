"""Expected failures. Each message names the cause and, where there is one, the remedy."""


class RobfedError(Exception):
    """Base of every error that robfed raises on purpose."""

    exit_status = 1


class InputError(RobfedError):
    """Bad usage, configuration or data."""

    exit_status = 2


class RunError(RobfedError):
    """A run could not start or could not go on."""


class DivergedError(RunError):
    """The model left the range of finite numbers."""


class ProtocolError(RobfedError):
    """The other side sent something that the protocol does not allow."""


class SimulatedCrashError(RobfedError):
    """The `crash` fault."""

    exit_status = 70
