"""The shared rate limit, where more calls wait for a turn than can have one in time."""

from tests.world import event


async def test_a_line_longer_than_the_send_timeout_still_moves(world):
    slow = {"email": {"rate_per_second": 2}, "delivery": {"send_timeout": "2s"}}
    for _ in range(4):
        await world.start(**slow)

    await world.post(*(event("OrderDelivered", f"order-{n}") for n in range(30)))
    await world.mailgun.wait_for(7, timeout=20)

    assert not await world.sql("SELECT FROM turns WHERE next_at > now() + interval '2s'")
