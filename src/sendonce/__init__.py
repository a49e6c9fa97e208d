"""One business fact, one message: never twice, never silently lost."""
