"""The site's own randomness. No kit, seed or coordinator determines it."""

import secrets
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy import frombuffer, uint64
from numpy.typing import NDArray

from robfed_common.errors import InputError
from robfed_common.files.storage import replacing


def site_secret(folder: Path) -> bytes:
    """Returns the site's 32-byte secret, and creates it on first use."""
    path = folder / "site.secret"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path, private=True) as file:
            file.write(secrets.token_bytes(32))
    if len(secret := path.read_bytes()) != 32:
        raise InputError(f"{path} is damaged. Restore it, or delete it to make a new one.")
    return secret


def keystream(key: bytes, count: int) -> NDArray[uint64]:
    """Returns `count` 64-bit words of AES-256 in counter mode. Use a key for one purpose only."""
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16)))
    return frombuffer(cipher.encryptor().update(bytes(8 * count)), "<u8")
