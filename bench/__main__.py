"""Run scenarios by name. A scenario's keyword parameters are its options."""

import argparse
import inspect
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import uvloop
from pydantic import TypeAdapter

from bench import chart, compare, features, sustained, timings
from bench.report import Report
from sendonce import service
from sendonce.config.values import Duration

Scenario = Callable[..., Awaitable[None]]

SCENARIOS: dict[str, Scenario] = {
    scenario.__name__: scenario
    for scenario in (
        compare.compare,
        chart.chart,
        timings.latency,
        sustained.large,
        timings.receipts,
        timings.smtp,
        sustained.memory,
        timings.idle,
        timings.start,
        sustained.purge,
        features.features,
    )
}


def _options(scenario: Scenario) -> dict[str, Any]:
    _report, *options = inspect.signature(scenario).parameters.values()
    return {option.name: option.default for option in options}


def _describe(name: str) -> str:
    options = (
        f"--{option} {f'{value.total_seconds():g}s' if type(value) is timedelta else value or ''}"
        for option, value in _options(SCENARIOS[name]).items()
    )
    return f"{name:10}{SCENARIOS[name].__doc__}\n{'':10}{' '.join(map(str.strip, options))}"


def _duration(text: str) -> timedelta:
    return TypeAdapter[timedelta](Duration).validate_python(text)


def _parse() -> tuple[list[str], Path, dict[str, Any]]:
    parser = argparse.ArgumentParser(
        "python -m bench",
        usage="%(prog)s [SCENARIO ...] [--results FILE] [a scenario's options]",
        epilog="\n".join(map(_describe, SCENARIOS)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("scenarios", nargs="*", default=["compare"], help="default: compare")
    parser.add_argument(
        "--results", type=Path, default="bench/results.json", help="default: %(default)s"
    )
    every = {name: value for each in SCENARIOS.values() for name, value in _options(each).items()}
    for name, default in every.items():
        kind = _duration if type(default) is timedelta else type(default)
        how: dict[str, Any] = {"action": "store_true"} if kind is bool else {"type": kind}
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS, **how)
    given = vars(parser.parse_args())
    names, results = given.pop("scenarios"), given.pop("results")
    if unknown := set(names) - set(SCENARIOS):
        parser.error(f"no scenario is called {min(unknown)}; choose from {', '.join(SCENARIOS)}")
    if unused := set(given).difference(*(_options(SCENARIOS[name]) for name in names)):
        parser.error(f"--{min(unused)} is not an option of {' or '.join(names)}")
    return names, results, given


async def _run(names: list[str], results: Path, given: dict[str, Any]) -> None:
    service.tune_process()
    service.cancel_on_signal()
    for name in names:
        options = {key: given.get(key, usual) for key, usual in _options(SCENARIOS[name]).items()}
        await SCENARIOS[name](Report(results, options), **options)


if __name__ == "__main__":
    uvloop.run(_run(*_parse()))
