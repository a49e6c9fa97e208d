"""The ledger: every table but the templates', and every change of a notification's status."""

from sendonce.ledger.opening import Ledger, open_ledger

__all__ = ["Ledger", "open_ledger"]
