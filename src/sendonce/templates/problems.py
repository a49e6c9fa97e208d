"""What can be wrong with a template."""

from msgspec import Struct


class Problem(Struct, frozen=True):
    """A fault and its place. It never quotes a value from an event."""

    key: str
    part: str
    """`subject`, `text` or `html`."""
    line: int | None
    message: str
    missing: bool = False
    """The event lacks what the template asks for. Another event may have it."""
    variable: str | None = None
    """The missing one, where the engine names it."""

    def __str__(self) -> str:
        line = f", line {self.line}" if self.line else ""
        return f"{self.key}, {self.part}{line}: {self.message}"


class Faulty(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem


class BadValue(Exception):
    """A filter or function cannot use what it was given."""

    def __init__(self, name: str, needs: str, *, absent: bool) -> None:
        super().__init__(f"`{name}` needs {needs}")
        self.name = name
        self.absent = absent
        """One of its arguments was a missing variable."""
