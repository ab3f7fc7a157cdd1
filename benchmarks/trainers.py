"""Scores an example of `examples/trainers/` under robfed, and under Flower's FedAvg.

    pip install flwr
    python examples/trainers/prepare.py
    python benchmarks/trainers.py segmentation 3

robfed runs as the command, over gRPC. Flower runs the same trainer class in this process, with the
same random draws. Each final model is then evaluated at every honest site, and the score is their
plain mean. The last argument counts seeds.
"""

import logging
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import flwr
import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.client_proxy import ClientProxy
from safetensors.numpy import load_file

from robfed.config.loading import load_config
from robfed_common.trainer.calling import call_seed, calling
from robfed_common.trainer.tensors import first_arrays

EXAMPLES = Path(__file__).parents[1] / "examples/trainers"
ROBFED = Path(sys.executable).with_name("robfed")
CASES = {
    "nobody hostile, none withstood": ["clients.byzantine=[]", "defense.max_byzantine=0"],
    "nobody hostile, one withstood": ["clients.byzantine=[]", "defense.max_byzantine=1"],
    "a hostile site": [],
}


class Site(ClientProxy):
    """A Flower client in the server's own process."""

    get_properties = get_parameters = evaluate = reconnect = None

    def __init__(self, name, trainer, names, seed):
        super().__init__(name)
        self.trainer, self.names, self.seed = trainer, names, seed

    def fit(self, ins, timeout, group_id):
        weights = dict(zip(self.names, parameters_to_ndarrays(ins.parameters), strict=True))
        with calling("fit", call_seed(self.seed, self.cid, ins.config["round"])):
            after = first_arrays(self.trainer.fit(weights, ins.config["round"]), "fit")
        arrays = ndarrays_to_parameters([after[name] for name in self.names])
        return FitRes(Status(Code.OK, ""), arrays, self.trainer.rows, {})


def under_flower(config, trainers):
    initial = config.task.first(config.seed)[1]
    clients = flwr.server.SimpleClientManager()
    for name, trainer in trainers.items():
        clients.register(Site(name, trainer, list(initial), config.seed))
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        initial_parameters=ndarrays_to_parameters(list(initial.values())),
        on_fit_config_fn=lambda number: {"round": number},
        accept_failures=False,
        inplace=False,  # the other way cannot average integer tensors
    )
    server = flwr.server.Server(client_manager=clients, strategy=strategy)
    server.set_max_workers(1)
    server.fit(config.rounds, None)
    return dict(zip(initial, parameters_to_ndarrays(server.parameters), strict=True))


def scores(name, seed):
    file, common = EXAMPLES / f"{name}.toml", [f"seed={seed}", "output.evaluate_every=1000"]
    common += ["clients.per_process=4", "network.deadline=3600"]
    config = load_config(file, common)
    trainers = {site.name: config.task.build(seed, site.file, "") for site in config.clients.sites}
    models = {"untrained": config.task.first(seed)[1]}
    models["Flower's FedAvg"] = under_flower(config, trainers)
    for case, overrides in CASES.items():
        with tempfile.TemporaryDirectory() as out:
            settings = [f"--set={each}" for each in common + overrides]
            command = [ROBFED, "run", file, "--out", out, *settings]
            subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
            models[f"robfed, {case}"] = load_file(Path(out, "model.safetensors"))
    for case, weights in models.items():
        reports = [trainer.evaluate(weights) for trainer in trainers.values()]
        for metric in reports[0]:
            yield (case, metric), np.mean([float(report[metric]) for report in reports])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    runs = [dict(scores(sys.argv[1], seed)) for seed in range(int(sys.argv[2]))]
    for case, metric in runs[0]:
        values = [run[case, metric] for run in runs]
        spread = f" ± {statistics.stdev(values):.3f}" if values[1:] else ""
        print(f"{case}: {metric} {statistics.fmean(values):.3f}{spread}")
