"""What the compiler finds wrong with entity files."""

from collections.abc import Sequence

from msgspec import Struct

from sagastream.schemas.errors import UsageError


class Problem(Struct, frozen=True, order=True):
    file: str
    line: int  # from 1, as `column` is
    column: int
    message: str
    suggestion: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}; {self.suggestion}"


class CompileError(UsageError):
    """Entity files have errors. `problems` lists them all."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
