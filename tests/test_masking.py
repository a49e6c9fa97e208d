"""Addresses and tokens never show, and what an operator searches for always does."""

import base64
import hashlib
import json
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sendonce.masking import hide, mask, scrub

# Each holds NAME, which no surrounding text does.
NAME = "zqxj"
local_parts = st.from_regex(rf"[a-zа-я0-9][\w.+'=-]{{0,9}}{NAME}[\w+'=-]{{0,9}}", fullmatch=True)
addresses = st.builds("{}@{}".format, local_parts, st.sampled_from(["example.com", "пример.рф"]))
digests = st.binary().map(lambda seed: hashlib.shake_256(seed).digest(105))
tokens = st.one_of(
    digests.map(lambda raw: f"dQw4:APA91b{base64.urlsafe_b64encode(raw).decode()}"),
    digests.map(lambda raw: raw[:32].hex()),
    digests.map(lambda raw: f"{raw[:16].hex()}-{raw[16:20].hex()}-{raw[20:24].hex()}"),
)
any_text = st.text(st.characters(exclude_categories=()))


@pytest.mark.parametrize(
    ("contact", "masked"),
    [("user@example.com", "u***@example.com"), ("device-token-9f3a", "***9f3a"), ("short", "***")],
)
def test_mask_keeps_just_enough_to_tell_contacts_apart(contact, masked):
    assert mask(contact) == masked


@given(any_text, addresses, any_text, st.sampled_from([str, repr, json.dumps, quote]))
def test_address_is_hidden_wherever_it_stands(before, address, after, spell):
    text = before + spell(address) + after

    assert NAME not in hide(text)
    assert NAME not in scrub(text)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("550 <anna@example.com>: unknown", "550 <a***@example.com>: unknown"),
        ("anna@example.com,boris@example.org", "a***@example.com,b***@example.org"),
        ('to "anna k"@example.com', "to ***@example.com"),
        (r"anna\u0040example.com", "a***@example.com"),
    ],
)
def test_text_around_an_address_is_kept(text, hidden):
    assert hide(text) == hidden


@given(any_text, tokens, any_text)
def test_token_is_hidden_wherever_it_stands(before, token, after):
    assert token[10:30] not in hide(before + token + after)


@given(st.uuids(), st.integers(0, 10**18))
def test_ids_stay_readable(uuid, number):
    text = (
        f"event {uuid} message {uuid.hex} order-{number} ORD-{str(uuid).upper()}-{number} "
        f"marketplace-order-{uuid}:refunded:{uuid} marketplace.orders.v1[3]@{number}"
    )

    assert hide(text) == text


def test_traceback_stays_readable():
    def function_whose_name_is_as_long_as_a_push_token_might_be():
        raise LookupError("delivery_attempts_notification_id_attempt_number_key")

    with pytest.raises(LookupError) as raised:
        function_whose_name_is_as_long_as_a_push_token_might_be()
    text = "".join(traceback.format_exception(raised.value)).replace(__file__, "test_masking.py")

    assert hide(text) == text


@pytest.mark.parametrize("unit", ["a", "a.", "%4", "=", '"', "a@", "Ab", "a-", "a" * 47 + " "])
def test_hostile_text_cannot_stall_the_log(unit):
    # A quadratic search would run for many minutes, far past the suite's timeout.
    text = unit * (500_000 // len(unit))

    assert hide(f"{text} anna@example.com").endswith(" a***@example.com")


@given(addresses)
def test_known_address_is_scrubbed_when_echoed_without_its_domain(address):
    local = address.rpartition("@")[0]

    assert NAME not in scrub(f"550 no mailbox {local} here", address)


def test_known_token_is_scrubbed_however_short():
    assert scrub("token TOK-1 is not valid", "tok-1") == "token *** is not valid"


@pytest.mark.parametrize("padding", [" ", "x ", "a1" * 30 + " "])
def test_shortening_never_exposes_half_an_address(padding):
    for length in (*range(280, 310), *range(580, 610), *range(4780, 4810)):
        assert NAME not in scrub(f"{(padding * length)[:length]} a{NAME}.k@example.com")


@given(any_text, any_text)
def test_scrubbed_text_is_one_short_line_that_postgresql_can_store(text, contact):
    scrubbed = scrub(text * 40, contact)

    assert len(scrubbed.encode().decode()) <= 300
    assert len(scrubbed.splitlines()) <= 1
    assert "\0" not in scrubbed
