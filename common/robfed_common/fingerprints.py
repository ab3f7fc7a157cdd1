"""Fingerprints that people read to each other."""

import hashlib
import re

# With fewer, a party that makes the keys on both sides could find two sets with one fingerprint.
DIGITS = 32


def fingerprint_of(content: bytes) -> str:
    """Returns the start of the SHA-256, in groups of four digits."""
    return as_fingerprint(hashlib.sha256(content).hexdigest()[:DIGITS])


def as_fingerprint(typed: str) -> str:
    """Spells a fingerprint as `fingerprint_of` does, whatever its case and its separators."""
    return "-".join(re.findall(".{1,4}", re.sub(r"[\s:-]", "", typed.lower())))
