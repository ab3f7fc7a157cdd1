"""What a deployment of a configuration would withhold, warn of or refuse."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from robfed.config.whole import Config
from robfed.deployment.kits import client_kits
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed.simulation.running import simulate


def findings(config: Config) -> list[str]:
    """Returns the findings about the data under the kits' rules, or raises their refusal."""
    if config.task.pools_sums:
        return _rehearsed(config)
    roles = Roles.of(config.clients, config.seed)
    dataset, notices, shards = build_dataset(config, roles), [], {}
    for name, kit in client_kits(config, roles, dataset, "nowhere").items():
        if name in dataset.shards:
            shards[name], own = kit.withhold(dataset.shards[name])
            notices += [f"{name}: {notice}" for notice in own]
    warnings = replace(dataset, shards=shards).align(config).warnings
    return [*notices, *warnings, *dataset.unshared_findings()]


def _rehearsed(config: Config) -> list[str]:
    """Runs a study and keeps none of it, since its limits hold for totals over all the sites."""
    output = config.output.model_copy(update={"report": False, "baselines": False})
    with TemporaryDirectory() as folder:
        quiet = config.model_copy(update={"output": output})
        return list(simulate(quiet, Path(folder), transport="memory").summary["warnings"])
