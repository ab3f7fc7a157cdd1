"""What the authority issues, as OpenSSL and gRPC judge it."""

import shutil
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from robfed.deployment.authority import Authority
from support.federation import PATIENCE, command, sites, write_table


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_certificates_pass_strict_verification_for_their_own_purpose(provision):
    federation = provision(sites("north"))
    command("member", "add", federation.kits, "east")

    def passes(kit, purpose):
        strict = ["openssl", "verify", "-x509_strict", "-purpose", purpose]
        return subprocess.run([*strict, "-CAfile", "ca.pem", "cert.pem"], cwd=kit).returncode == 0

    kits = [federation.home, federation.kit("north"), federation.kit("east")]
    assert [passes(kit, "sslclient") for kit in kits] == [True, True, True]
    assert [passes(kit, "sslserver") for kit in kits] == [True, False, False]


@pytest.mark.slow
def test_an_authority_of_the_first_release_admits_a_new_member(provision, monkeypatch, tmp_path):
    """Its certificate has no key usage and no key identifier."""
    new = Authority.create()
    bare = x509.CertificateBuilder(
        issuer_name=new.certificate.subject,
        subject_name=new.certificate.subject,
        public_key=new.key.public_key(),
        serial_number=1,
        not_valid_before=new.certificate.not_valid_before_utc,
        not_valid_after=new.certificate.not_valid_after_utc,
    ).add_extension(x509.BasicConstraints(True, 0), critical=True)
    old = Authority(bare.sign(new.key, hashes.SHA256()), new.key)
    monkeypatch.setattr(Authority, "create", lambda: old)
    federation = provision(sites("north") | {"rounds": 2})
    command("member", "add", federation.kits, "east")

    processes = [federation.serve()] + [
        federation.join(name, "--data", write_table(tmp_path / f"{name}.csv", seed))
        for seed, name in enumerate(federation.names)
    ]
    assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
