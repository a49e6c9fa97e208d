"""Short ways to call the API, and to bring notifications into a state."""

from sendonce.demo.standins import Fault
from tests.world import event


async def get(world, path, **params):
    status, body = await world.call("GET", f"/api/v1/{path}", params=params)
    assert status == 200, body
    return body


async def post(world, path, **body):
    return await world.call("POST", f"/api/v1/{path}", json=body or None)


async def items(world, path="notifications", **params):
    return (await get(world, path, **params))["items"]


def email(number=1, **more):
    """An event that makes one email."""
    return event("OrderDelivered", f"order-{number}", f"u-{number}", **more)


async def failed(world, count=1):
    """The ids, oldest first, of emails that the provider refused once."""
    world.mailgun.fail(Fault(status=400, text="to parameter is not a valid address"), times=count)
    await world.post(*map(email, range(1, count + 1)))
    await world.reach(FAILED=count)
    return [item["id"] for item in reversed(await items(world))]
