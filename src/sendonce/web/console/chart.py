"""The geometry of the overview's chart, in percent, so that it fits any width."""

import math
from collections.abc import Sequence

from msgspec import Struct

_LINES = 4
_LABELS = 8


class Column(Struct, frozen=True):
    label: str
    title: str
    counts: Sequence[tuple[str, int]]
    """By tone, from the bottom up."""


class Block(Struct, frozen=True):
    tone: str
    top: float
    height: float


class Bar(Struct, frozen=True):
    left: float
    label: str
    title: str
    blocks: list[Block]


class Chart(Struct, frozen=True):
    slot: float
    bars: list[Bar]
    lines: list[tuple[float, int]]


def draw(columns: Sequence[Column]) -> Chart:
    step = _round_up(max(sum(count for _, count in each.counts) for each in columns) / _LINES)
    slot = 100 / len(columns)
    every = math.ceil(len(columns) / _LABELS)
    bars = [
        Bar(
            index * slot,
            "" if (len(columns) - 1 - index) % every else column.label,
            column.title,
            _stack(column.counts, step * _LINES),
        )
        for index, column in enumerate(columns)
    ]
    return Chart(slot, bars, [(100 - 100 * n / _LINES, n * step) for n in range(_LINES + 1)])


def _round_up(value: float) -> int:
    power: int = 10 ** math.floor(math.log10(max(value, 1)))
    return next(n * power for n in (1, 2, 3, 4, 5, 6, 8, 10) if n * power >= value)


def _stack(counts: Sequence[tuple[str, int]], ceiling: int) -> list[Block]:
    blocks, top = [], 100.0
    for tone, count in counts:
        if count:
            height = max(100 * count / ceiling, 1)  # One failure in a million must still show.
            top -= height
            blocks.append(Block(tone, top, height))
    return blocks
