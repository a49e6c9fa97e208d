"""Work on many rows, in transactions short enough to hold nothing else up."""

from collections.abc import Awaitable, Callable, Sequence

from sendonce.ledger.asking import View

_BATCH = 500

Progress = Callable[[int, int], None]
"""Told how many rows have been looked at, and of how many."""


class Result(View):
    """`changed` is less than `matched` where a row moved on meanwhile, and 0 in a dry run."""

    matched: int
    changed: int
    dry_run: bool


async def in_batches(
    newest_first: Sequence[int],
    change: Callable[[Sequence[int]], Awaitable[int]],
    progress: Progress | None,
) -> Result:
    """The rows are listed once, so none is taken twice; and the oldest go first, as they would."""
    ids, changed = newest_first[::-1], 0
    for start in range(0, len(ids), _BATCH):
        changed += await change(ids[start : start + _BATCH])
        if progress:
            progress(min(start + _BATCH, len(ids)), len(ids))
    return Result(len(ids), changed, dry_run=False)
