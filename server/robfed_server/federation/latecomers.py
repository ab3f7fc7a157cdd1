"""Clients that missed the start of a run, and so have not said how many rows they hold."""

from collections.abc import Mapping

from robfed_common.data.outcomes.base import Outcome
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.protocol.messages import Answer, Call, Refusal, Rejected
from robfed_common.tasks.operations import Describe
from robfed_server.federation.screening import screen_profile
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import Cohort, Transport


class Latecomers:
    """Asks a client for its profile when it first answers, so that its own rows weigh that."""

    def __init__(self, transport: Transport, registry: ClientRegistry, outcome: Outcome) -> None:
        self._transport, self._registry, self._outcome = transport, registry, outcome

    def meet(self, arrived: Mapping[str, object]) -> Mapping[str, object]:
        """Returns the replies. If a latecomer gives no profile, that fault replaces its answer."""
        records = self._registry.records
        late = [n for n in arrived if records[n].rows is None and isinstance(arrived[n], Answer)]
        if not late:
            return arrived
        # This exchange has no number, so that the others are numbered as they would be without it.
        described = self._transport.exchange(Call(0, 0, Describe()), Cohort(sorted(late), 0, 0), 0)
        replies = dict(arrived)
        for name in late:
            if (reply := described.get(name)) is None or isinstance(reply, Refusal):
                replies[name] = reply
            elif isinstance(profile := screen_profile(reply), Rejected):
                replies[name] = profile
            elif bool(profile.target) != isinstance(self._outcome, Numbers):
                replies[name] = Rejected("described another kind of label than the run's")
            else:
                self._registry.record_profile(name, profile, self._outcome.balance(profile))
        return replies
