"""The text that names a model, and the loading of users' own Python detectors."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from askance.errors import InputError

_model_folders: set[Path] = set()


@dataclass(frozen=True)
class ModelSpec:
    """`WEIGHTS[@CONFIG]`, `hf:NAME`, `python:module:factory` or `cmd:COMMAND`."""

    kind: Literal["file", "hf", "python", "cmd"]
    target: str
    config: Path | None = None
    #: What follows the "@" after an ONNX file, which has no configuration.
    layout: str | None = None

    @classmethod
    def parse(cls, model: str | Path) -> "ModelSpec":
        text = str(model)
        for kind in ("hf", "python", "cmd"):
            if text.startswith(f"{kind}:"):
                return cls(kind, text.removeprefix(f"{kind}:"))
        if source := re.fullmatch(r"(.+\.py)(?::(\w+))?", text):
            raise InputError(f"name Python code as python:{source[1]}:{source[2] or 'FACTORY'}")
        # A folder's name may hold an "@" too, so the split is where the left side is a file.
        for end in (len(text), *(index for index, letter in enumerate(text) if letter == "@")):
            weights = Path(text[:end]).expanduser()
            if weights.is_file():
                if weights.suffix.lower() == ".onnx":
                    return cls("file", str(weights), layout=text[end + 1 :] or None)
                return cls("file", str(weights), _find_config(weights, text[end + 1 :]))
        raise InputError(
            f"no model file at {text!r}. A model is a weights file (with @CONFIG where it needs one), "
            "hf:NAME, python:module:factory or cmd:COMMAND"
        )


def _find_config(weights: Path, name: str) -> Path | None:
    if not name:
        return None
    given = Path(name).expanduser()
    for candidate in (given, weights.parent / given):
        if candidate.is_file():
            return candidate
    below = sorted(weights.parent.glob(f"cfgs/*/{given.name}")) if given.name == name else []
    if len(below) != 1:
        raise InputError(f"no configuration file {name!r}, here or beside {weights}")
    return below[0]


def load_in_worker(load: Callable[[], Any], name: str, weights_version: str | None) -> Any:
    """Load a detector again, and refuse it unless it has the `weights_version` that the main process saw."""
    detector = load()
    if detector.weights_version != weights_version:
        raise InputError(f"a worker loaded different weights for {name}; do not change them during a run")
    return detector


def call_factory(target: str) -> tuple[Any, Path | None]:
    """Call `module:factory`, where the module is a name or a `.py` path. Gives its result and that file."""
    module_name, _, factory_name = target.rpartition(":")
    if not module_name or not factory_name:
        raise InputError(f"'python:{target}' is not of the form python:module:factory")
    try:
        module = _import(module_name)
        model = getattr(module, factory_name)()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"python:{target} failed to load: {type(error).__name__}: {error} "
            "(ASKANCE_DEBUG=1 shows the traceback)"
        ) from error
    file = getattr(module, "__file__", None)
    return model, Path(file) if file else None


def _import(name: str) -> ModuleType:
    # A console script, unlike `python -m`, does not look in the current folder.
    folder = Path(name).resolve().parent if name.endswith(".py") else Path.cwd()
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    return _import_file(Path(name).resolve()) if name.endswith(".py") else importlib.import_module(name)


def _refuse_shadowed_modules(path: Path) -> None:
    """Refuse a file whose `import utils` would get the `utils` that a model in another folder has loaded."""
    others = _model_folders - {path.parent}
    for neighbour in (*path.parent.glob("*.py"), *path.parent.glob("*/__init__.py")):
        relative = neighbour.relative_to(path.parent)
        name = relative.parts[0].removesuffix(".py")
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if loaded and name != path.stem and any(Path(loaded) == other / relative for other in others):
            raise ImportError(f"another model has loaded its own '{name}'; run one of them with cmd:")


def _import_file(path: Path) -> ModuleType:
    """Import the file at `path`, even if another module of the same name is already loaded."""
    for module in list(sys.modules.values()):
        if getattr(module, "__file__", None) == str(path):
            return module
    _refuse_shadowed_modules(path)
    _model_folders.add(path.parent)
    name = f"{path.stem}_{len(sys.modules)}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
