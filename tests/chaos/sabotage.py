"""`sendonce`, but with a job queue's answer to a lease that has run out: do it again."""

from sendonce.cli import main
from sendonce.ledger.flow import doubts


async def requeue(ledger, _repeating):
    await ledger.pool.execute(
        """UPDATE notifications SET status = 'QUEUED' WHERE id = ANY(array(
               SELECT id FROM notifications WHERE status = 'SENDING' AND due_at <= now()
               FOR NO KEY UPDATE SKIP LOCKED));
           NOTIFY sendonce, 'dispatch'"""
    )


if __name__ == "__main__":
    doubts.end_leases = requeue
    main()
