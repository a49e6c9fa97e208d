"""Short chaos runs, and proof that their count can go against us."""

import random

import pytest

from sendonce.demo.standins import Taken
from tests.chaos import faults
from tests.chaos.facts import Inbox
from tests.chaos.run import run


async def test_every_kind_of_fault_leaves_no_duplicate_no_loss_and_no_doubt(tmp_path):
    drawn = random.Random(1).sample(list(faults.KINDS), len(faults.KINDS))

    report = await run(tmp_path, count=1500, faults=drawn, providers=["mailgun"], seed=1, gap=0.5)

    assert report.passed, report
    assert report.taken["mailgun"] == 1500
    assert report.spoiled_calls


@pytest.mark.parametrize("providers", ["resend", "mailgun,smtp"])
async def test_other_providers_never_double_or_lose_an_email(tmp_path, providers):
    drawn = ["kill -9", "reset after taking", "502/504 after taking", "401"]
    names = providers.split(",")

    report = await run(tmp_path, count=400, faults=drawn, providers=names, seed=1, gap=0.5)

    assert report.passed, report
    assert sum(report.taken[name] for name in names) == 400 - report.smtp_doubts_that_never_arrived


async def test_the_run_fails_when_expired_leases_go_back_in_the_queue(tmp_path):
    drawn = ["kill -9 all"]

    report = await run(
        tmp_path, count=400, faults=drawn, providers=["mailgun"], seed=1, gap=2, sabotage=True
    )

    assert not report.passed
    assert report.wrong["duplicate emails"] == report.taken["mailgun"] - 400 > 0


def test_the_count_goes_by_recipient_and_text_and_not_by_our_ids():
    def message(id, to, text, apple=None):
        fields = {"apns": {"headers": {"apns-collapse-id": apple or id}}}
        return Taken(id, id, to, 0, text=text, fields=fields)

    inbox = Inbox(3)
    inbox.take_email(message("a", "u-0@example.com", "Order fact-0"))
    inbox.take_email(message("b", "u-0@example.com", "Order fact-0"))
    inbox.take_email(message("c", "u-9@example.com", "Order fact-1"))
    for id, fact, apple in [("d", 0, "d"), ("d", 0, "d"), ("e", 1, "e"), ("e", 1, "f")]:
        inbox.take_push(message(id, "token-u-0", f"Order fact-{fact}", apple))

    assert (inbox.duplicate_emails(), inbox.strays, inbox.missing_emails()) == (1, 1, {1, 2})
    assert (inbox.pushes_under_several_ids(), inbox.missing_pushes()) == (1, {2})
