"""JSON logs, or readable ones on a terminal, masked on their way out."""

import logging
import sys
import time
from typing import Any

import structlog
from structlog.typing import EventDict

from sendonce.masking import hide

log: structlog.stdlib.BoundLogger = structlog.get_logger("sendonce")

_REMINDER_SECONDS = 30
_last_said: dict[str, float] = {}


def configure(level: str) -> None:
    """Send our own lines and those of every library through one masking handler."""
    stamp: list[Any] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso")]
    renderer = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(ensure_ascii=False)
    )
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(
            foreign_pre_chain=stamp,
            processors=[
                formatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                _mask,
                renderer,
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Libraries stay at WARNING: some write whole messages at DEBUG.
    logging.getLogger("sendonce").setLevel(level.upper())
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *stamp, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )


def remind(event: str, **fields: Any) -> None:
    """Warn of a lasting condition, but only once in a while."""
    now = time.monotonic()
    if event not in _last_said or now - _last_said[event] >= _REMINDER_SECONDS:
        _last_said[event] = now
        log.warning(event, **fields)


def _mask(_logger: object, _method: str, line: EventDict) -> EventDict:
    return {
        name: value if value is None or isinstance(value, int | float) else hide(str(value))
        for name, value in line.items()
    }
