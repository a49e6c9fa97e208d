"""Logs, metrics and traces. None of them ever holds personal data unmasked."""
