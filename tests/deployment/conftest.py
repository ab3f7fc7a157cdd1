import logging

import pytest

from deployment.federation import Federation


@pytest.fixture
def provision(tmp_path):
    """Makes federations, and ends their processes afterwards."""
    made, log = [], logging.getLogger("robfed")
    handlers = list(log.handlers)

    def make(config, *options, **keywords):
        made.append(Federation(tmp_path / f"federation-{len(made)}", config, *options, **keywords))
        return made[-1]

    yield make
    log.handlers = handlers
    for federation in made:
        federation.close()
