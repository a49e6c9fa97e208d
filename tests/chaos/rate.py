"""Measure the shared rate limit at the receiver. It needs a machine with nothing else to do."""

import argparse
import asyncio
import sys
import tempfile
from bisect import bisect_left
from pathlib import Path

import uvloop

from sendonce.service import tune_process
from tests.chaos.rig import LATENCY, PROCESSES, surroundings
from tests.world import event

_LEAST_USE = 0.95


async def arrivals(folder, rate, count):
    """When each email of one backlog reached the provider."""
    async with surroundings(folder) as (world, _):
        world.mailgun.latency = LATENCY
        await asyncio.gather(
            *(world.spawn(email={"rate_per_second": rate}) for _ in range(PROCESSES))
        )
        events = [event("OrderDelivered", f"order-{n}", f"u-{n}") for n in range(count)]
        for start in range(0, count, 1000):
            await world.post(*events[start : start + 1000])
        calls = await world.mailgun.wait_for_calls(count, timeout=60 + 2 * count / rate)
        return [call.at for call in calls]


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos.rate", description=__doc__)
    parser.add_argument("--rate", type=int, default=100, help="email.rate_per_second")
    parser.add_argument("--seconds", type=int, default=60, help="how long the backlog lasts")
    options = parser.parse_args()

    tune_process()
    with tempfile.TemporaryDirectory(prefix="rate-") as folder:
        times = uvloop.run(arrivals(Path(folder), options.rate, options.rate * options.seconds))

    busiest = max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
    used = (len(times) - 1) / (times[-1] - times[0]) / options.rate
    passed = busiest <= options.rate and used >= _LEAST_USE
    print(
        f"{PROCESSES} processes, {len(times):,} emails, a limit of {options.rate} a second: "
        f"{busiest} in the busiest sliding second, {used:.1%} of the limit used. "
        + ("PASSED" if passed else "FAILED")
    )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
