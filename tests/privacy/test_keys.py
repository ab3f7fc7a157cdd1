"""Whose key a site masks with: after a theft, a revocation, and a provisioner's forgery."""

import os
import shutil
import ssl
from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import utils

from robfed.deployment.authority import Authority
from robfed.deployment.regrouping import mended
from robfed_client.kit import read_settings
from robfed_client.privacy.keyring import Keyring
from robfed_client.privacy.policy import RefusedError
from robfed_client.site.invitation import SigningRequest, install_certificate
from robfed_client.site.joining import open_keyring
from robfed_common.errors import InputError
from robfed_common.privacy.operations import OfferKey
from robfed_common.wire.identity import Identity
from support.federation import PATIENCE, command
from support.prying import BRIEFING, ZERO, ask, gate, gradient_at, patients, study

P256_ORDER = 2**256 - 2**224 + 2**192 - 0x4319055258E8617B0C46353D039CDAAF


def keyring(kit):
    return open_keyring(kit, Identity.load(kit), kit, None, None)


def printed(capsys, *words):
    capsys.readouterr()
    command(*words)
    return capsys.readouterr().out.splitlines()


def with_other_signature(pem):
    """The same certificate in other bytes, which anyone can make of it."""
    der, old = ssl.PEM_cert_to_DER_cert(pem.decode()), x509.load_pem_x509_certificate(pem).signature
    r, s = utils.decode_dss_signature(old)
    new = utils.encode_dss_signature(r, P256_ORDER - s)
    content = der[4 : -len(old) - 3] + bytes([3, len(new) + 1, 0]) + new
    return ssl.DER_cert_to_PEM_cert(b"\x30\x82" + len(content).to_bytes(2) + content).encode()


@pytest.fixture
def pair(provision):
    return provision(study("north", "south", secure_sums=True))


@pytest.mark.parametrize("was_pinned", [False, True])
def test_a_revoked_key_is_refused_for_good(pair, tmp_path, was_pinned):
    north, offer = pair.kit("north"), keyring(pair.kit("south")).offer()
    if was_pinned:
        assert keyring(north).shared_secrets([offer])
    command("member", "revoke", pair.kits, "south")
    for certificate in offer.certificate, with_other_signature(offer.certificate):
        with pytest.raises(RefusedError, match="revoked key of south"):
            keyring(north).shared_secrets([replace(offer, certificate=certificate)])
        (north / "revoked.toml").unlink(missing_ok=True)


def test_a_changed_key_needs_consent_and_is_not_the_thief_s(pair, tmp_path, capsys):
    north, south = pair.kit("north"), pair.kit("south")
    keyring(north).shared_secrets([keyring(south).offer()])
    stolen = keyring(shutil.copytree(south, tmp_path / "stolen"))
    for verb in "revoke", "add":
        command("member", verb, pair.kits, "south")
    offer = keyring(south).offer()
    assert offer.public_key != stolen.offer().public_key
    with pytest.raises(RefusedError, match=r"key of south has changed.*robfed keys --accept"):
        keyring(north).shared_secrets([offer])

    fingerprint = printed(capsys, "keys", south)[0].split()[0]
    with pytest.raises(InputError, match="not a fingerprint"):
        command("keys", north, "--accept", f"south={fingerprint[:9]}")
    command("keys", north, "--accept", f"south={fingerprint.upper().replace('-', ' ')}")
    ours = keyring(north).shared_secrets([offer])["south"]
    assert ours == keyring(south).shared_secrets([keyring(north).offer()])["north"]
    assert printed(capsys, "keys", north)[-1] == printed(capsys, "keys", south)[-1]


def test_a_provisioner_s_forgery_is_refused_or_shows_in_the_fingerprint(pair, tmp_path, capsys):
    north, south = pair.kit("north"), pair.kit("south")
    identity = Authority.load(pair.kits / "authority").issue_client("south")
    forgeries = [
        Keyring("south", each, tmp_path).offer() for each in (identity, Identity.load(south))
    ]
    keyring(north).shared_secrets(forgeries[:1])
    keyring(south).shared_secrets([keyring(north).offer()])
    assert printed(capsys, "keys", north)[-1] != printed(capsys, "keys", south)[-1]

    command("keys", north, "--accept", f"south={keyring(south).fingerprint}")
    for forgery in forgeries:
        briefing = replace(BRIEFING, offers=(forgery,))
        site = gate(pair, "north", patients(tmp_path / "a.csv"), briefing=briefing)
        assert ask(site, gradient_at(ZERO)).key == "partners"


def test_a_mask_is_on_disk_before_its_reply_and_damage_stops_the_site(pair, tmp_path, monkeypatch):
    file, log = patients(tmp_path / "a.csv"), pair.kit("north") / "masks.jsonl"
    offers = (ask(gate(pair, "south", file), OfferKey()),)
    site, synced = gate(pair, "north", file, briefing=replace(BRIEFING, offers=offers)), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    assert ask(site, gradient_at(ZERO)).vectors
    assert log.stat() in synced
    log.write_bytes(bytes(log.stat().st_size))
    with pytest.raises(InputError, match="used twice"):
        gate(pair, "north", file)


def test_regrouping_moves_only_whom_it_must():
    groups = ["ab", "cd", "ef"]
    assert mended(groups, set("abcdef"), 3, 2) == [list(group) for group in groups]
    assert mended(groups, set("abcdez"), 3, 2) == [list(group) for group in ("ab", "cd", "ez")]
    assert sorted(map(len, mended(groups, set("abcde"), 2, 2))) == [2, 3]
    assert sorted(map(len, mended(["abc", "def"], set("abcdef"), 3, 2))) == [2, 2, 2]


@pytest.mark.slow
def test_a_group_recovers_from_a_revocation_with_the_kits_that_it_has(provision, tmp_path):
    federation = provision(study(*"abc", secure_sums=True) | {"rounds": 2})
    key = (federation.kit("a") / "key.pem").read_bytes()
    command("member", "revoke", federation.kits, "c")
    command("member", "add", federation.kits, "d")
    files = {name: patients(tmp_path / f"{name}.csv", seed=ord(name)) for name in "abd"}
    with pytest.raises(RefusedError, match="in no group yet"):
        gate(federation, "d", files["d"])

    command("member", "regroup", federation.kits)
    assert read_settings(federation.kit("a")).group == tuple("abd")
    processes = [federation.join(name, "--data", file) for name, file in files.items()]
    assert [each.wait(PATIENCE) for each in (federation.serve(), *processes)] == [0] * 4
    assert {each["status"] for each in federation.summary()["clients"]} == {"ok"}
    assert (federation.kit("a") / "key.pem").read_bytes() == key


@pytest.fixture
def invited(provision, tmp_path, capsys):
    """A federation, and the kit, request and fingerprint at its one site."""
    federation = provision(study("north") | {"rounds": 2}, "--invite")
    kit = shutil.copytree(federation.kit("north"), tmp_path / "site")
    return federation, kit, printed(capsys, "member", "request", kit)[0]


@pytest.mark.slow
def test_an_invited_site_takes_part_with_a_key_that_never_left_it(invited, tmp_path):
    federation, kit, fingerprint = invited
    join = "join", kit, "--data", patients(tmp_path / "a.csv")
    with pytest.raises(InputError, match="member request"):
        command(*join)
    command("member", "approve", federation.kits, kit / "request.pem", "--fingerprint", fingerprint)
    install_certificate(kit, (federation.kit("north") / "cert.pem").read_bytes())
    serving = federation.serve()
    command(*join)
    assert serving.wait(PATIENCE) == 0
    keys = {file.parent.name for file in federation.kits.rglob("*key.pem")}
    assert keys == {"authority", "coordinator"}
    assert [file.name for file in federation.kits.glob("kubernetes/*")] == ["coordinator.yaml"]


def test_only_the_request_with_that_fingerprint_is_approved_and_only_once(invited, provision):
    federation, kit, fingerprint = invited

    def approve(file, given=fingerprint):
        command("member", "approve", federation.kits, file, "--fingerprint", given)

    stranger = provision(study("north", "west"), "--invite")
    for name, message in ("north", "not the fingerprint"), ("west", "has no kit"):
        command("member", "request", stranger.kit(name))
        with pytest.raises(InputError, match=message):
            approve(stranger.kit(name) / "request.pem")
    with pytest.raises(InputError, match="no signing request"):
        approve(kit / "ca.pem")
    assert not federation.names
    approve(kit / "request.pem")
    with pytest.raises(InputError, match="a member already"):
        approve(kit / "request.pem")
    with pytest.raises(InputError, match="not the certificate"):
        install_certificate(
            stranger.kit("north"), (federation.kit("north") / "cert.pem").read_bytes()
        )


def test_an_invitation_brings_no_secret_of_the_site_s(invited):
    _, kit, fingerprint = invited
    command("member", "request", kit)  # as if the kit had come with that key
    assert SigningRequest.read((kit / "request.pem").read_bytes()).fingerprint != fingerprint
    (kit / "site.secret").write_bytes(bytes(32))
    with pytest.raises(InputError, match=r"has site\.secret"):
        command("member", "request", kit)
