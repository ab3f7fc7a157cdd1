"""Flower's legacy gRPC path, its fastest: FedAvg on TLS, with clients that return what they get.

Usage, in the peers' environment: flower PEM_FOLDER PORT CLIENTS FLOATS [TENSORS]

With TENSORS, the floats are in that many arrays, and clients add to them as `drift.py` does.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import flwr
import numpy as np
from benchmarks.speed.contenders.turns import Turns


class Echo(flwr.client.NumPyClient):
    def fit(self, parameters: list[np.ndarray], config: Any) -> Any:
        for array in parameters if len(parameters) > 1 else ():
            array += 0.001
        return parameters, 1, {}


def serve(pems: Path, port: str, clients: int, floats: int, tensors: int = 1) -> None:
    turns = Turns()

    def after_round(number: int, *_: object) -> None:
        if number:
            turns.tick()
            return
        for _ in range(clients):  # round 0 comes once the server listens
            subprocess.Popen([sys.executable, "-m", __spec__.name, pems, port])

    flwr.server.start_server(
        server_address=f"127.0.0.1:{port}",
        config=flwr.server.ServerConfig(num_rounds=10**9),
        strategy=flwr.server.strategy.FedAvg(
            fraction_evaluate=0,
            min_fit_clients=clients,
            min_available_clients=clients,
            evaluate_fn=after_round,
            initial_parameters=flwr.common.ndarrays_to_parameters(
                [np.ones(floats // tensors, np.float32)] * tensors
            ),
        ),
        certificates=tuple(
            (pems / name).read_bytes() for name in ("ca.pem", "cert.pem", "key.pem")
        ),
    )


def join(pems: Path, port: str) -> None:
    flwr.client.start_client(
        server_address=f"127.0.0.1:{port}",
        client=Echo().to_client(),
        root_certificates=(pems / "ca.pem").read_bytes(),
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case [pems, port, clients, *sizes]:
            serve(Path(pems), port, int(clients), *map(int, sizes))
        case [pems, port]:
            join(Path(pems), port)
