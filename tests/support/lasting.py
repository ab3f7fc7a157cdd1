"""A coordinator that stays and its sites, as processes."""

import robfed
from support.federation import until
from support.staying_sites import COLUMNS, stay, study, toml

STUDY = {
    "title": "Fever and dose",
    "purpose": "Does the dose bring on a fever?",
    "requester": "The pharmacy",
    "data": {"label": "fever", "use": ["dose", "age"]},
    "task": {"kind": "glm"},
}
TRAINING = {
    "rounds": 40,
    "data": {"label": "fever", "use": ["dose", "age"]},
    "algorithm": {"kind": "fedsgd"},
    "output": {"checkpoint_seconds": 0.01},
}


class Lasting:
    """Sites whose policies cover every plan, and the queue of their coordinator."""

    def __init__(self, provision, names="ab", **changes):
        self.federation = provision(study(*names, **changes))
        self.queue = robfed.connect(self.federation.home)

    def serve(self, *options):
        process = self.federation.serve("--stay", *options)
        until(lambda: process.poll() is not None or self.federation.status(), "it listens")
        assert process.poll() is None
        return process

    def join(self, name):
        policy = {"columns": COLUMNS, "tasks": ["classify", "glm"]}
        file = toml(self.federation.folder / f"{name}.toml", policy)
        return stay(self.federation, name, "--policy", file)

    def until_presence(self, name, presence):
        until(lambda: self.federation.client(name).get("presence") == presence, presence)
