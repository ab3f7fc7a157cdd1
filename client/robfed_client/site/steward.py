"""How a staying site reaches its operator."""

from collections.abc import Callable

from robfed_client.site.review import Review, ask_on_terminal


class Steward:
    """The site's operator, as reached through the terminal. A page is reached by a subclass.

    Approvals are kept in memory. The site's own folder may be its kit, which someone else wrote.
    """

    def __init__(self) -> None:
        self._approved: set[tuple[str, str]] = set()

    def has_approved(self, run: str, code: str) -> bool:
        return (run, code) in self._approved

    def decide(self, review: Review, is_withdrawn: Callable[[], bool]) -> bool | None:
        """Returns whether the operator approves, or None if the question lapsed unanswered.

        It may take as long as it likes.
        """
        is_approved = ask_on_terminal(review)
        if is_withdrawn():
            return None
        if is_approved:
            self._approved.add((review.run, review.code))
        return is_approved

    def wants_stop(self) -> bool:
        """Returns whether the site should stop what it is doing, even in the middle of a run."""
        return False

    def note_contact(self, problem: str | None) -> None:
        """Receives the reason why the coordinator cannot be reached, or None if it can."""
