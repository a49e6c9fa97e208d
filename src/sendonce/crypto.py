"""Encryption of personal data, and the keyed hash that finds it again."""

import base64
import hashlib
import os
from collections.abc import Sequence

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sendonce.model import Misconfigured

KEY_ID_SIZE = 4
_NONCE_END = KEY_ID_SIZE + 12


def new_key() -> str:
    return base64.b64encode(os.urandom(32)).decode()


class Keyring:
    """AES-GCM under the first key. A sealed value is its key's id, a nonce and the ciphertext."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers = {
            hashlib.sha256(b"sendonce key id" + key).digest()[:KEY_ID_SIZE]: AESGCM(key)
            for key in map(base64.urlsafe_b64decode, keys)
        }
        self.key_ids = list(self._ciphers)
        self.current = self.key_ids[0]

    def seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(12)
        return self.current + nonce + self._ciphers[self.current].encrypt(nonce, plain, None)

    def open(self, sealed: bytes) -> bytes:
        key_id = sealed[:KEY_ID_SIZE]
        cipher = self._ciphers.get(key_id)
        if cipher is None:
            raise missing_key(key_id)
        return cipher.decrypt(sealed[KEY_ID_SIZE:_NONCE_END], sealed[_NONCE_END:], None)


def missing_key(key_id: bytes) -> Misconfigured:
    return Misconfigured(
        f"encryption_keys: this database holds data under key {key_id.hex()}, which is not listed"
    )


def keyed_hash(key: bytes, text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), key=key, digest_size=16).digest()
