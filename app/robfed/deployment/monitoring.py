"""A live run's status as Prometheus metrics. Nothing is computed until it is scraped."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from robfed_common.errors import RunError
from robfed_common.wire.addresses import checked_address
from robfed_server.registry import Status
from robfed_server.transport.service import Service


@contextmanager
def exporting(service: Service, where: str) -> Iterator[None]:
    """Serves the run's metrics over HTTP while the context lasts.

    `where` is HOST:PORT or, to listen on this machine only, a bare port.
    """
    where = checked_address(where if ":" in where else f"127.0.0.1:{where}")
    host, _, port = where.rpartition(":")
    registry = CollectorRegistry()
    registry.register(_RunCollector(service))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
    except OSError as error:
        raise RunError(f"Cannot serve metrics on {where}: {error.strerror}.") from error
    with server:
        try:
            yield
        finally:
            server.shutdown()


class _RunCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        run = self._service.status()
        yield GaugeMetricFamily("robfed_running", "0 while members join.", run.phase == "running")
        yield GaugeMetricFamily("robfed_round", "Rounds completed.", run.round)
        yield GaugeMetricFamily("robfed_round_limit", "The most rounds to run.", run.rounds)
        yield CounterMetricFamily("robfed_exchanges", "Broadcasts so far.", run.exchanges)
        yield GaugeMetricFamily(
            "robfed_max_byzantine", "Hostile clients still withstood.", run.max_byzantine
        )
        scores = GaugeMetricFamily("robfed_metric", "The model's latest scores.", labels=["name"])
        for name, value in run.metrics.items():
            scores.add_metric([name], value)
        yield scores
        states = GaugeMetricFamily(
            "robfed_client_status", "1 for each client's status.", labels=["client", "status"]
        )
        for client in run.clients:
            for status in get_args(Status):
                states.add_metric([client.name, status], client.status == status)
        yield states
