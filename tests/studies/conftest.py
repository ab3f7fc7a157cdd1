import numpy as np
import pandas as pd
import pytest

import robfed
from robfed_client.kit import ClientKit
from robfed_client.privacy.policy import Policy

QUIET = {"baselines": False, "report": False}


@pytest.fixture
def study(tmp_path):
    """Runs a task on a data frame whose column `site` says where each row lives."""
    runs = iter(range(1000))

    def run(frame, label, task, *, transport="memory", data=(), clients=(), **more):
        sites = []
        for name, rows in frame.groupby("site"):
            rows.drop(columns="site").to_csv(tmp_path / f"{name}.csv", index=False)
            sites.append({"name": str(name), "file": str(tmp_path / f"{name}.csv")})
        config = {"data": {"label": label, **dict(data)}, "task": task, "output": QUIET}
        config |= {"clients": {"sites": sites, **dict(clients)}, **more}
        return robfed.run(config, out=tmp_path / f"run-{next(runs)}", transport=transport)

    return run


@pytest.fixture
def patients():
    """Three unequal sites, with several visits for each person, tied times and missing cells."""
    random, count = np.random.default_rng(0), 600
    site = random.choice(["east", "north", "south"], count, p=[0.5, 0.3, 0.2])
    age, ward = random.normal(60, 12, count).round(), random.choice(list("ABC"), count)
    risk = 0.04 * (age - 60) + 0.7 * (ward == "B") - 0.6 * (site == "north")
    years = random.uniform(0.5, 3, count).round(2)
    frame = {
        "site": site,
        "person": np.char.add(site, random.integers(80, size=count).astype(str)),
        "age": np.where(random.random(count) < 0.05, np.nan, age),
        "ward": ward,
        "years": years,
        "ill": (random.logistic(size=count) < risk).astype(int),
        "weight": 70 + 10 * risk + random.normal(0, 5, count),
        "visits": random.poisson(years * np.exp(1 + risk)),
        "days": np.ceil(random.exponential(20 * np.exp(-risk))),
    }
    return pd.DataFrame(frame)


@pytest.fixture
def policy(monkeypatch):
    """Gives one site of an in-memory run a policy."""

    def give(name, **limits):
        runtime = ClientKit.runtime

        def with_policy(kit, *args, **options):
            own = Policy(**limits) if kit.settings.name == name else kit.policy
            return runtime(ClientKit(kit.settings, kit.shards, own), *args, **options)

        monkeypatch.setattr(ClientKit, "runtime", with_policy)

    return give
