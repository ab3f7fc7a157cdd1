"""A lower bound for Flower's SecAgg+: its own workflow and client mod, with no transport at all.

Usage, in the peers' environment: flower_secagg CLIENTS FLOATS SHARES

SecAgg+ does not run on Flower's legacy path, and a SuperNode starts a process for each message.
"""

import sys
from collections.abc import Iterable
from copy import deepcopy
from types import SimpleNamespace

import flwr
import numpy as np
from benchmarks.speed.contenders.flower import Echo
from benchmarks.speed.contenders.turns import Turns
from flwr.app import Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.task_identity import TaskIdentity


class DirectGrid:
    """As much of a `Grid` as the workflow uses. Each message is a function call."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, clients: int) -> None:
        self._app = flwr.client.ClientApp(lambda context: Echo().to_client(), [secaggplus_mod])
        self._nodes = {node: context(node) for node in range(2, 2 + clients)}

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def send_and_receive(self, messages: Iterable[Message], **_: object) -> list[Message]:
        # Messages share their content, and the mod takes it apart.
        return [self._app(deepcopy(m), self._nodes[m.metadata.dst_node_id]) for m in messages]


def context(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


def serve(clients: int, floats: int, shares: int) -> None:
    turns, model = Turns(), np.linspace(0, 1, floats, dtype=np.float32)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    def after_round(number: int, mean: list[np.ndarray], _: object) -> None:
        if number:
            # If the rounds failed, the model would be as it was. Those that work round it.
            assert 0 < np.abs(mean[0] - model).max() < 1e-3, "the sum was not unmasked"
            turns.tick()

    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_available_clients=clients,
        evaluate_fn=after_round,
        initial_parameters=flwr.common.ndarrays_to_parameters([model]),
    )
    config = flwr.server.ServerConfig(num_rounds=10**9)
    secure = SecAggPlusWorkflow(shares, reconstruction_threshold=shares // 2 + 1, max_weight=1)
    DefaultWorkflow(secure)(
        DirectGrid(clients), flwr.server.LegacyContext(context(1), config, strategy)
    )


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
