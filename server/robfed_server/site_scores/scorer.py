"""`output.validation`: each site's scores of the final model, and of one trained without that site.

Nothing here changes the model or a verdict on a client, and no site can fail the run from here.
"""

import logging
from collections.abc import Sequence
from typing import Any

from robfed_common.arrays import Arrays
from robfed_common.errors import InputError, ProtocolError, RunError
from robfed_common.protocol.messages import Overflow, Refusal, Rejected
from robfed_common.protocol.named_arrays import pack
from robfed_common.site_scores import assessor_of
from robfed_common.site_scores.operations import Assess, read_assessment
from robfed_common.text import printable
from robfed_server.federation.screening import screen_answer
from robfed_server.run.driver import Driver
from robfed_server.site_scores.retraining import retrain
from robfed_server.site_scores.summary import APPARENT, EXTERNAL, HELD_OUT, LEFT_OUT
from robfed_server.site_scores.tables import ScoreTables, SiteScores
from robfed_server.transport.base import Cohort

log = logging.getLogger("robfed")


class SiteScorer:
    """A scorer that asks each site to assess the final model, or one trained without that site."""

    def __init__(self, driver: Driver[Any]) -> None:
        """Refuses, ahead of the first round, what only the kit can show."""
        self._driver, self._run, self._context = driver, driver.run, driver.context
        self._assessor = assessor_of(self._context.predictor)
        self._are_apparent = self._run.plan.output.validation == "sites"
        self._are_apparent &= not self._run.kit.settings.ask_clients
        if self._are_apparent and self._run.plan.task.holds_rows_out:
            raise InputError('These sites hold no rows out, so validate by "leave-one-site-out".')

    def __call__(self, model: Arrays) -> ScoreTables:
        run, results = self._run, []
        external = run.plan.task.external_sites
        sites = [s for s in run.registry.active(run.transport.members()) if s not in external]
        if self._are_apparent:
            results += self._ask(sites, model, APPARENT)
        elif run.plan.output.validation and run.kit.settings.ask_clients:
            results += self._ask(sites, model, HELD_OUT)
        if external:
            results += self._ask(external, model, EXTERNAL)
        if run.plan.output.leaves_sites_out:
            for number, site in enumerate(sites, 1):
                log.info("Training without %s (%d of %d).", site, number, len(sites))
                results.append(self._left_out(site))
        for each in results:
            if each.fault:
                run.folder.event("warning", each.site, f"{each.scheme} scores: {each.fault}")
        return ScoreTables(self._assessor, results, not run.registry.max_byzantine)

    def _left_out(self, site: str) -> SiteScores:
        if absence := self._run.registry.records[site].absence:
            return SiteScores(site, LEFT_OUT, fault=f"It {absence}.")
        try:
            model, remarks = retrain(self._driver, site)
        except (InputError, RunError) as error:
            fault = f"No model could be trained without it: {str(error).rstrip('.')}."
            return SiteScores(site, LEFT_OUT, fault=fault)
        (scores,) = self._ask([site], model, LEFT_OUT)
        return scores._replace(fault=" ".join([scores.fault, *remarks]).strip())

    def _ask(self, sites: Sequence[str], model: Arrays, scheme: str) -> list[SiteScores]:
        request, dimensions = Assess(pack(model), scheme != HELD_OUT), self._context.dimensions
        arrived = self._run.collector.exchanges.ask(request, Cohort(sites, 1, 0), dimensions)
        return [self._read(site, scheme, request, arrived.get(site)) for site in sites]

    def _read(self, site: str, scheme: str, request: Assess, reply: object) -> SiteScores:
        dimensions = self._context.dimensions
        parts = screen_answer(reply, request.reply_sizes(dimensions), dimensions.dtype)
        if reply is None:
            fault = "It did not answer."
        elif isinstance(reply, Overflow):
            fault = "The model gave no usable predictions there."
        elif isinstance(reply, Refusal):
            fault = f"It refuses, by `{printable(reply.key, 30)}` of its policy."
        elif isinstance(parts, Rejected):
            fault = f"It {printable(parts.reason)}."
        else:
            try:
                return SiteScores(site, scheme, read_assessment(parts, self._assessor))
            except ProtocolError as error:
                fault = f"It sent {error}."
        return SiteScores(site, scheme, fault=fault)
