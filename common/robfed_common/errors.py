"""Expected failures. Each message names the cause and, where there is one, the remedy."""

# A client process of a local run exits with this status when it fails. It is not 1, since on
# Windows a killed process exits with 1.
CLIENT_FAILED = 71


class RobfedError(Exception):
    """Base of every error that robfed raises on purpose."""

    exit_status = 1


class InputError(RobfedError):
    """Bad usage, configuration or data."""

    exit_status = 2


class ToldError(InputError):
    """Bad input at a site, with a `cause` that the coordinator may hear, as it quotes no row."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class RunError(RobfedError):
    """A run could not start or could not go on."""


class DivergedError(RunError):
    """The model left the range of finite numbers."""


class ContestedError(RunError):
    """The sites form two camps that contradict each other, and either could be the liars."""


class ProtocolError(RobfedError):
    """The other side sent something that the protocol does not allow."""


class SimulatedCrashError(RobfedError):
    """The crash that the `crash` fault simulates."""

    exit_status = 70


# What a lack of memory looks like while a library is loaded, or a thread is started.
_OUT_OF_MEMORY = ("failed to map segment", "Cannot allocate memory", "can't start new thread")


def explain(error: BaseException) -> RobfedError | None:
    """Returns the error as a `RobfedError`, or None if it is a bug.

    Our own errors are returned as they are. A failure of the machine is put into our words.
    """
    if isinstance(error, RobfedError):
        return error
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY):
        detail = str(error).strip().rpartition("\n")[2]
        return RunError(
            f"Out of memory{detail and f' ({detail})'}. "
            "Give it more, or use fewer rows, fewer clients or a smaller model."
        )
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return RunError(f"{where}{error.strerror or error}.")
    return None
