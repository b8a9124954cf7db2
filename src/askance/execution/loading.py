"""Loading a user's Python model while watching it. What it sets up inside a library shows nowhere else."""

import ast
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from askance.execution.surroundings import Activity, watch
from askance.models.specs import call_factory


@dataclass(frozen=True)
class Loading:
    #: The file of the factory's module, and its text if that is Python.
    source: Path | None
    code: bytes
    activity: Activity

    def strings(self) -> set[str]:
        """Those in the module, less its part that runs only as a script."""
        statements = [
            statement
            for statement in ast.parse(self.code).body
            if not (isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test))
        ]
        values = (
            node.value for part in statements for node in ast.walk(part) if isinstance(node, ast.Constant)
        )
        return {os.fsdecode(value) for value in values if isinstance(value, str | bytes)}

    def files_read(self) -> set[Path]:
        return {path for path in map(Path, self.activity.read) if path.suffix != ".py" and path.is_file()}

    def logs(self) -> set[Path]:
        """The files that it wrote, unless they may be downloads."""
        return set() if self.activity.turned_elsewhere else set(map(Path, self.activity.written))


def load_user_model(target: str) -> tuple[Any, Loading]:
    """Call `module:factory`."""
    with watch() as activity:
        model, source = call_factory(target)
    code = source.read_bytes() if source and source.suffix == ".py" and source.is_file() else b""
    return model, Loading(source, code, activity)
