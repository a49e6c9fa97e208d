"""Running counts of notifications, so that no report has to read the log."""

from sendonce.ledger.opening import Ledger


async def fold(ledger: Ledger) -> None:
    await ledger.pool.execute(
        """WITH changes AS (
               -- One folder at a time; the others have nothing to do.
               DELETE FROM count_changes
               WHERE (SELECT pg_try_advisory_xact_lock('count_changes'::regclass::bigint))
               RETURNING *)
           INSERT INTO folded_counts
           SELECT hour, channel, event_type, status, sum(count) FROM changes GROUP BY 1, 2, 3, 4
           ON CONFLICT (hour, channel, event_type, status)
           DO UPDATE SET count = folded_counts.count + excluded.count"""
    )
