"""How the ledger's values are sealed, hashed and named."""

import hashlib
from decimal import Decimal
from uuid import UUID

import msgspec
import zstandard

from sendonce.crypto import Keyring, keyed_hash
from sendonce.model import Channel, Content, Details, Fact

_write_details = msgspec.json.Encoder(decimal_format="number").encode
_read_details = msgspec.json.Decoder(Details, float_hook=Decimal).decode
_read_content = msgspec.msgpack.Decoder(Content).decode


class Vault:
    def __init__(self, keyring: Keyring, installation: UUID, hash_key: bytes) -> None:
        self.keyring = keyring
        self._installation = installation.hex
        self._hash_key = hash_key
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def message_id(self, fact: Fact, role: str, channel: Channel, address: str, copy: int) -> str:
        # An email's address is left out, so that a changed address never makes a second email.
        token = address if channel is Channel.PUSH else ""
        parts = msgspec.json.encode((self._installation, fact, role, channel, token, copy))
        return hashlib.blake2b(parts, digest_size=16).hexdigest()

    def hash_contact(self, contact: str) -> bytes:
        return keyed_hash(self._hash_key, contact.lower() if "@" in contact else contact)

    def seal_contact(self, contact: str) -> bytes:
        return self.keyring.seal(contact.encode())

    def open_contact(self, sealed: bytes) -> str:
        return self.keyring.open(sealed).decode()

    def seal_details(self, details: Details) -> bytes:
        return self.keyring.seal(_write_details(details))

    def open_details(self, sealed: bytes) -> Details:
        return _read_details(self.keyring.open(sealed))

    def seal_content(self, content: Content) -> bytes:
        return self.keyring.seal(self._compress(msgspec.msgpack.encode(content)))

    def open_content(self, sealed: bytes) -> Content:
        return _read_content(self._decompress(self.keyring.open(sealed)))
