"""The hash that names graphs and cached code."""

# This is `hashlib.blake2b`. Importing `hashlib` loads OpenSSL, which takes longer than reading a small model.
from _blake2 import blake2b


def digest(content: bytes) -> str:
    return blake2b(content, digest_size=32).hexdigest()
