"""What `robfed provision` and `robfed member` write, and what `robfed join` believes of it."""

import shutil
import stat
import tomllib
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from robfed.deployment.record import read_record
from robfed.hosting import host
from robfed.results import Result
from robfed_client.privacy.gate import Gate
from robfed_client.site.joining import open_kit
from robfed_common.errors import InputError
from robfed_common.wire.addresses import default_bind
from robfed_server.kit import CoordinatorKit
from robfed_server.run.folder import claim
from robfed_server.transport.memory import MemoryTransport
from robfed_server.transport.roster import Roster
from support.federation import CLEANING, Federation, command, sites, write_table

FORMAT_1 = Path(__file__).parents[1] / "stored/format_1/federation"

BESIEGED = {
    "data": {"source": "digits", "train": 400, "reference": 50},
    "clients": {"count": 5, "byzantine": [{"attack": "min-sum"}]},
}


@pytest.fixture(scope="module")
def besieged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("besieged")
    return Federation(folder, BESIEGED, "--host", "192.0.2.7", host="fl.example.org")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def extension(kit, kind):
    certificate = x509.load_pem_x509_certificate((kit / "cert.pem").read_bytes())
    return certificate.extensions.get_extension_for_class(kind).value


def test_each_key_is_in_one_place_that_only_its_owner_can_read(besieged):
    keys = {path: text for path, text in contents(besieged.kits).items() if b"PRIVATE" in text}
    kits = [besieged.home, *map(besieged.kit, besieged.names)]
    assert set(keys) == {besieged.kits / "authority/ca-key.pem", *(k / "key.pem" for k in kits)}
    assert len(set(keys.values())) == 7
    for path in [*keys, *besieged.kits.glob("kubernetes/*")]:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_only_the_coordinator_can_serve_and_under_names_and_addresses(besieged):
    names = extension(besieged.home, x509.SubjectAlternativeName)
    assert {"fl.example.org", "192.0.2.7"} <= {str(name.value) for name in names}
    uses = extension(besieged.kit("client-01"), x509.ExtendedKeyUsage)
    assert list(uses) == [ExtendedKeyUsageOID.CLIENT_AUTH]


def test_only_the_attackers_kit_says_who_is_hostile(besieged):
    (telling,) = [path for path, text in contents(besieged.kits).items() if b"min-sum" in text]
    assert telling.name == "client.toml"


def test_clients_get_their_own_rows_and_none_of_the_coordinators(besieged):
    coordinator = CoordinatorKit.load(besieged.home)
    kits = [open_kit(besieged.kit(name)) for name in besieged.names]
    honest = [kit for kit in kits if kit.settings.attack is None]
    assert [list(kit.shards) for kit in honest] == [[kit.settings.name] for kit in honest]
    held = {row for kit in kits for shard in kit.shards.values() for row in shard.train.numbers}
    assert (len(held), len(coordinator.reference)) == (400, 50)
    assert held.isdisjoint(coordinator.reference.numbers)


def test_a_kit_that_lost_its_reference_rows_is_refused(besieged, tmp_path):
    copy = shutil.copytree(besieged.home, tmp_path / "kit")
    (copy / "rows/reference.npz").unlink()
    with pytest.raises(InputError, match=r"reference\.npz"):
        command("serve", copy, "--out", tmp_path / "run")


def test_a_sites_file_is_read_only_when_the_site_names_it(provision, tmp_path):
    federation = provision(sites("north", "south"))  # neither file exists
    kit = federation.kit("north")
    assert not any(b".csv" in text for text in contents(kit).values())
    with pytest.raises(InputError, match="--data"):
        command("join", kit)
    shard = open_kit(kit, data=write_table(tmp_path / "mine.csv", 0)).shards["north"]
    assert (len(shard.train), len(shard.held_out)) == (48, 12)

    settings = kit / "client.toml"
    settings.write_text(f"file = '{tmp_path / 'mine.csv'}'\n{settings.read_text()}")
    with pytest.raises(InputError, match="unknown key file"):
        command("join", kit)


@pytest.mark.parametrize("flag", ["--factory", "--attack"])
def test_code_that_only_the_kit_names_is_not_run(provision, tmp_path, flag):
    code, trace = tmp_path / "planted.py", tmp_path / "ran"
    code.write_text(f"open({str(trace)!r}, 'w').close()\ndef make(*_): ...\n")
    config = sites("north", "south")
    if flag == "--factory":
        config["task"] = {"kind": "custom", "factory": f"{code}:make"}
    else:
        config["clients"]["byzantine"] = [{"attack": "custom", "function": f"{code}:make"}]
    federation = provision(config)
    kit = federation.kit("north" if flag == "--factory" else "client-01")
    with pytest.raises(InputError, match=flag):
        command("join", kit, "--data", write_table(tmp_path / "mine.csv", 0))
    assert (kit / "planted.py").read_text() == code.read_text()
    assert not trace.exists()


def test_an_attack_does_not_run_a_custom_rule_that_only_the_kit_names(provision, tmp_path):
    (tmp_path / "rule.py").touch()
    rule = {"kind": "custom", "function": f"{tmp_path / 'rule.py'}:combine"}
    federation = provision(sites("north") | {"defense": {"rule": rule}})
    with pytest.raises(InputError, match="custom rule"):
        command("join", federation.kit("north"), "--attack", "optimized")


@pytest.mark.parametrize("damage", ["truncated", "swapped"])
def test_a_damaged_key_is_named_as_the_cause(besieged, tmp_path, damage):
    kit = shutil.copytree(besieged.kit("client-01"), tmp_path / "kit")
    other = (besieged.kit("client-02") / "key.pem").read_text()
    (kit / "key.pem").write_text(other if damage == "swapped" else other[:100])
    with pytest.raises(InputError, match="PEM files"):
        command("join", kit)


def test_code_keeps_its_name_when_the_kit_is_made_of_links(provision, tmp_path):
    """As in a pod, where a name that followed the link would stop a run from resuming."""
    (tmp_path / "problem.py").touch()
    task = {"kind": "custom", "factory": f"{tmp_path / 'problem.py'}:make"}
    home = provision(sites("north") | {"task": task}).home
    (home / "problem.py").unlink()
    (home / "problem.py").symlink_to(tmp_path / "problem.py")
    assert CoordinatorKit.load(home).settings.plan.task.factory == f"{home / 'problem.py'}:make"


def test_an_attack_named_on_joining_replaces_the_kits(besieged):
    attack = open_kit(besieged.kit("client-01"), attack="ipm", scale=2.0).settings.attack
    assert (attack.attack, attack.scale) == ("ipm", 2.0)
    with pytest.raises(InputError, match="bit-flip"):
        open_kit(besieged.kit("client-01"), attack="bitflip")


def test_an_occupied_folder_is_refused_and_left_alone(besieged):
    before = contents(besieged.folder)
    with pytest.raises(InputError, match="not empty"):
        command("provision", besieged.config, "--host", "localhost", "--out", besieged.kits)
    with pytest.raises(InputError, match="not empty"):
        command("serve", besieged.home, "--out", besieged.kits)
    assert contents(besieged.folder) == before


@pytest.mark.parametrize("host", ["", "0.0.0.0", "a.org:7443", "https://a.org", "a b", "a.org\n"])
def test_a_host_that_cannot_be_dialled_is_refused(tmp_path, host):
    with pytest.raises(InputError, match=r"--port|--bind"):
        command("provision", "digits-cleaning", "--host", host, "--out", tmp_path / "kits")
    assert not (tmp_path / "kits").exists()


def test_the_coordinator_listens_beyond_loopback_only_when_it_is_dialled_there():
    hosts = ["localhost", "::1", "fl.example.org", "192.0.2.7"]
    assert list(map(default_bind, hosts)) == ["127.0.0.1", "::1", "0.0.0.0", "0.0.0.0"]


def test_membership_changes_no_other_clients_kit(provision, capsys):
    federation = provision(CLEANING)
    before = contents(federation.kits / "clients")
    command("member", "revoke", federation.kits, "client-02")
    assert "Too few members" in capsys.readouterr().err
    with pytest.raises(InputError, match="too few members"):
        command("serve", federation.home, "--out", federation.out)

    command("member", "add", federation.kits, "east")
    assert federation.names == ["client-01", "client-03", "east"]
    assert before.items() <= contents(federation.kits / "clients").items()
    manifests = sorted(path.stem for path in federation.kits.glob("kubernetes/*"))
    assert manifests == ["client-01", "client-03", "coordinator", "east"]

    command("member", "add", federation.kits, "client-02")
    changed = dict(before.items() - contents(federation.kits / "clients").items())
    assert set(changed) == {federation.kit("client-02") / name for name in ("cert.pem", "key.pem")}


@pytest.mark.parametrize(
    ("verb", "name", "message"),
    [
        ("add", "Client-01", "a member already"),
        ("add", "../coordinator", "cannot name a site"),
        ("revoke", "nobody", "not a member"),
    ],
)
def test_a_bad_name_changes_nothing(besieged, verb, name, message):
    with pytest.raises(InputError, match=message):
        command("member", verb, besieged.kits, name)
    assert len(besieged.names) == len(list(besieged.kits.glob("clients/*"))) == 5


def test_kits_of_format_1_still_run(tmp_path):
    assert not any(b"PRIVATE" in text for text in contents(FORMAT_1).values())
    assert read_record(FORMAT_1).newcomer.coordinator == "fl.example.org:7443"
    members = {
        name: Gate(open_kit(FORMAT_1 / "clients" / name).runtime(tmp_path / name))
        for name in Roster(FORMAT_1 / "coordinator").current()
    }
    kit = CoordinatorKit.load(FORMAT_1 / "coordinator")
    with claim(tmp_path / "run", kit.settings.plan, resume=False) as folder:
        host(kit, MemoryTransport(members), folder, [])
    summary = Result(tmp_path / "run").summary
    assert summary["metrics"]["accuracy"] > 0.9
    assert [client["status"] for client in summary["clients"]].count("excluded") == 1


@pytest.mark.parametrize(
    ("verb", "file"),
    [("serve", "coordinator/coordinator.toml"), ("join", "clients/client-01/client.toml")],
)
def test_a_kit_from_a_later_release_asks_for_an_upgrade(tmp_path, verb, file):
    path = shutil.copytree(FORMAT_1, tmp_path / "kits") / file
    assert tomllib.loads(path.read_text())["format"] == 1
    path.write_text(path.read_text().replace("format = 1", "format = 99\nnovelty = true", 1))
    with pytest.raises(InputError, match="Upgrade robfed"):
        command(verb, path.parent, "--out", tmp_path / "out")
