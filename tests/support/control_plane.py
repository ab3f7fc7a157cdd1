"""The credentials and commands of a throw-away Kubernetes API server, and kubectl for it."""

import json
import os
import secrets
import subprocess

from cryptography.hazmat.primitives import serialization

from robfed.deployment.authority import Authority
from support.federation import free_port, until

COMPONENT = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false"


class ControlPlane:
    """`servers` are to be started in `folder`. `inside` enters their network namespace."""

    def __init__(self, folder):
        self.folder, self.inside, token = folder, (), secrets.token_hex()
        authority = Authority.create()
        authority.issue_coordinator(["127.0.0.1"]).save(folder)
        public = authority.key.public_key()
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        (folder / "accounts.pub").write_bytes(public.public_bytes(serialization.Encoding.PEM, form))
        authority.save(folder)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        store, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
        access = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(access))
        self.servers = [
            f"etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store} "
            f"--listen-peer-urls=http://127.0.0.1:{peer} --unsafe-no-fsync "
            f"--initial-advertise-peer-urls=http://127.0.0.1:{peer} "
            f"--initial-cluster=default=http://127.0.0.1:{peer}",
            f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
            "--tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv "
            "--authorization-mode=RBAC --service-cluster-ip-range=198.51.100.0/24 "
            "--service-account-issuer=test --service-account-key-file=accounts.pub "
            "--service-account-signing-key-file=ca-key.pem "
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def kubectl(self, *arguments, document=None):
        local = "--kubeconfig=kubeconfig --cache-dir=cache --warnings-as-errors"
        return subprocess.run(
            [*self.inside, "kubectl", *local.split(), *map(str, arguments)],
            input=json.dumps(document),
            cwd=self.folder,
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
        )

    def await_ready(self):
        until(lambda: self.kubectl("get", "--raw=/readyz").returncode == 0, "the API is ready")

    def namespace(self):
        """Runs kubectl, which must succeed, in a new namespace that admits only restricted pods."""
        name = f"test-{secrets.token_hex(4)}"

        def call(*arguments, **keywords):
            result = self.kubectl(f"--namespace={name}", *arguments, **keywords)
            assert result.returncode == 0, result.stderr
            return result.stdout

        call("create", "namespace", name)
        call("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        return call
