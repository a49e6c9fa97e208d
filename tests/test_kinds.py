"""Changing how a fact key is made never tells a customer again by accident."""

import pytest

from sendonce import config
from sendonce.ledger import kinds, open_ledger
from sendonce.ledger.support import events, replanning
from sendonce.model import Conflict, Misconfigured
from tests.world import event

EMAIL = [{"channel": "email", "template": "order.shipped.email"}]
STALE = {"occurredAt": "2026-01-01T00:00:00Z"}
SETTINGS = {"retention": "36500d", "events": {"not_before": "2026-06-01T00:00:00Z"}}


def routes(**shipped):
    """OrderPosted shares the kind that OrderShipped has at first."""
    others = {"OrderPosted": {"kind": "shipped", "messages": EMAIL}}
    return SETTINGS | {"routes": others | {"OrderShipped": {"messages": EMAIL, **shipped}}}


async def tell(world, *told, **shipped):
    await world.start(**routes(**shipped))
    await world.post(*told)
    await world.idle()
    await world.stop()


async def rename(world, *, keep_history, **shipped):
    settings = config.parse(world.given(**routes(**shipped)))
    async with open_ledger(settings, check_kinds=False) as ledger:
        change = await kinds.change(ledger.pool, ledger.settings.routes, "OrderShipped")
        await kinds.rename(
            ledger.pool, ledger.process, change, keep_history=keep_history, actor="test"
        )
    return await world.start(**routes(**shipped))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"kind": "sent"}),
        ({}, {"per": "parcelId"}),
        ({"per": "parcelId"}, {}),
        ({"per": "parcelId"}, {"per": "boxId"}),
        ({"per": "parcelId"}, {"kind": "sent", "per": "parcelId"}),
        ({"per": "parcelId"}, {"kind": "sent", "per": "boxId"}),
        ({"per": "parcelId"}, {"kind": "refunded", "per": "parcelId"}),
    ],
    ids=str,
)
async def test_with_history_kept_no_replay_or_release_tells_a_fact_again(world, old, new):
    told = [event(parcelId=f"p-{n}", boxId=f"b-{n}") for n in (1, 2)]
    late = event(order="late", parcelId="p-3", boxId="b-3")
    await tell(world, event("OrderRefunded", refundId="r-1"), *told, late | STALE, **old)
    before = world.mailgun.count

    service = await rename(world, keep_history=True, **new)
    await replanning.retry(service.ledger, events.our_id(4), actor="test")

    assert await world.post(*told, late, event("OrderPosted")) == ["duplicate"] * 4
    assert await world.post(event(order="new")) == ["accepted"]
    await world.idle()
    assert world.mailgun.count == before + 2


async def test_the_operator_must_choose_and_telling_again_tells_again(world):
    await tell(world, event())
    changed = routes(kind="sent")
    with pytest.raises(Misconfigured, match="sendonce kinds rename OrderShipped"):
        await world.ledger(**changed)

    undecided = await world.cli("kinds", "rename", "OrderShipped", **changed)
    assert undecided.code == 2
    for said in ("from shipped to sent", "also the kind of OrderPosted", "told again"):
        assert said in undecided.err
    assert (await world.cli("kinds", "rename", "OrderShipped", "--tell-again", **changed)).code == 0

    await tell(world, event(), kind="sent")
    assert world.mailgun.count == 2


@pytest.mark.parametrize(
    ("new", "keep_history", "why"),
    [
        ({"kind": "sent", "key": "parcelId"}, True, "cannot carry over"),
        ({"per": "parcelId"}, False, "needs a new kind"),
        ({}, True, "Nothing to rename"),
    ],
)
async def test_a_choice_that_cannot_be_honoured_is_refused(world, new, keep_history, why):
    await tell(world, event())

    with pytest.raises(Conflict, match=why):
        await rename(world, keep_history=keep_history, **new)


async def test_a_rename_is_refused_while_a_process_has_the_old_route(world):
    await world.ledger(**routes())

    with pytest.raises(Conflict, match="Stop every sendonce process"):
        await rename(world, keep_history=True, kind="sent")
