"""Sealed values come back whole, under the right key, or not at all."""

import base64

import pytest
from cryptography.exceptions import InvalidTag
from hypothesis import example, given
from hypothesis import strategies as st

from sendonce.crypto import KEY_ID_SIZE, Keyring, keyed_hash, new_key
from sendonce.model import Misconfigured

OLD, NEW = (base64.b64encode(bytes([byte]) * 32).decode() for byte in (0xFB, 0xFF))
any_text = st.text(st.characters(exclude_categories=()))


@given(st.binary())
def test_sealed_value_opens_in_another_process(plain):
    assert Keyring([OLD]).open(Keyring([OLD]).seal(plain)) == plain


@given(st.binary(min_size=8))
def test_sealing_shows_neither_the_value_nor_that_two_are_equal(plain):
    first, second = (Keyring([OLD]).seal(plain) for _ in range(2))

    assert plain not in first
    assert first[-16:] != second[-16:]


@given(st.binary(), st.data())
def test_any_changed_bit_is_noticed(plain, data):
    keyring = Keyring([OLD])
    sealed = bytearray(keyring.seal(plain))
    place = data.draw(st.integers(0, len(sealed) - 1))
    sealed[place] ^= 1 << data.draw(st.integers(0, 7))

    with pytest.raises(Misconfigured if place < KEY_ID_SIZE else InvalidTag):
        keyring.open(bytes(sealed))


@given(st.binary())
def test_after_a_rotation_old_values_open_and_new_ones_need_only_the_new_key(plain):
    rotated = Keyring([NEW, OLD])

    assert rotated.open(Keyring([OLD]).seal(plain)) == plain
    assert Keyring([NEW]).open(rotated.seal(plain)) == plain


def test_missing_key_is_named_by_its_id():
    old = Keyring([OLD])

    with pytest.raises(Misconfigured, match=f"^encryption_keys: .*{old.current.hex()}"):
        Keyring([NEW]).open(old.seal(b"anna@example.com"))


def test_both_base64_alphabets_spell_the_same_key():
    url_safe = OLD.replace("+", "-").replace("/", "_")

    assert url_safe != OLD
    assert Keyring([url_safe]).open(Keyring([OLD]).seal(b"x")) == b"x"


def test_new_keys_are_32_random_bytes():
    keys = {base64.b64decode(new_key()) for _ in range(10)}

    assert [len(key) for key in keys] == [32] * 10


@given(any_text, any_text)
@example("a?", "a\ud800")
def test_hashes_are_equal_only_for_the_same_text_and_key(one, other):
    assert (keyed_hash(b"key", one) == keyed_hash(b"key", other)) == (one == other)
    assert keyed_hash(b"key", one) != keyed_hash(b"another key", one)
