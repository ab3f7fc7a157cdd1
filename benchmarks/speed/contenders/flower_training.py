"""Training on Flower's legacy gRPC path, under TLS. It prints each round's test accuracy.

Usage, with the peers: flower_training PEM_FOLDER PORT MODEL STRATEGY STEP_SIZE ROWS_FOLDER
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import flwr
from benchmarks.speed.contenders.fedavg import MODELS, Weights, strategy


def serve(pems: Path, port: str, model: str, name: str, folder: Path) -> None:
    test, files = MODELS[model](folder / "test.npz"), sorted(folder.glob("client-*.npz"))

    def after_round(number: int, weights: Weights, _: object) -> None:
        if number:
            print(test.score(weights, number), flush=True)
            return
        for file in files:  # round 0 comes once the server listens
            subprocess.Popen([sys.executable, "-m", __spec__.name, *sys.argv[1:-1], file])

    flwr.server.start_server(
        server_address=f"127.0.0.1:{port}",
        config=flwr.server.ServerConfig(num_rounds=10**9),
        strategy=strategy(
            name,
            test.initial(),
            fraction_evaluate=0,
            min_fit_clients=len(files),
            min_available_clients=len(files),
            evaluate_fn=after_round,
        ),
        certificates=tuple((pems / n).read_bytes() for n in ("ca.pem", "cert.pem", "key.pem")),
    )


def join(pems: Path, port: str, model: str, step_size: float, file: Path) -> None:
    local = MODELS[model](file)

    class Client(flwr.client.NumPyClient):
        def fit(self, parameters: Weights, config: Any) -> Any:
            return local.fit(parameters, step_size), len(local.labels), {}

    flwr.client.start_client(
        server_address=f"127.0.0.1:{port}",
        client=Client().to_client(),
        root_certificates=(pems / "ca.pem").read_bytes(),
    )


if __name__ == "__main__":
    pems, port, model, name, step_size, rows = sys.argv[1:]
    if Path(rows).is_dir():
        serve(Path(pems), port, model, name, Path(rows))
    else:
        join(Path(pems), port, model, float(step_size), Path(rows))
