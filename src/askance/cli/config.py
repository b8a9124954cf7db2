"""A command's options as data: read from `--config FILE`, and written back as a command line."""

import difflib
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from askance.errors import InputError

# These say where and how fast a run goes, and change no figure.
_NOT_REPEATED = ("config", "out", "workers", "ray", "no_cache", "resume", "json")


def _as_typed(value: Any, repeatable: bool, source: str) -> str | list[str]:
    """A value of the file as it would be typed: a mapping gives `KEY=VALUE`s, and a list `A,B` or repeats."""
    items = [value] if isinstance(value, str) else value
    texts = items.values() if isinstance(items, dict) else items
    # An empty value is often a variable that CI did not fill in, and must not switch a gate off.
    if not texts or not all(isinstance(text, str) and text for text in texts):
        raise InputError(f"{source} needs a value, or a list of values")
    words = [f"{key}={text}" for key, text in items.items()] if isinstance(items, dict) else items
    words = [str(Path(word).expanduser()) if word.startswith("~/") else word for word in words]
    return words if repeatable else ",".join(words)


def _read_config(context: typer.Context, path: Path | None) -> None:
    """Make the file's values the command's defaults, so that the command line wins."""
    if path is None:
        return
    from askance.io.yaml_files import read_yaml

    options = {
        spelling.removeprefix("--").replace("_", "-"): option
        for option in context.command.params
        for spelling in option.opts
        if option.name != "config"
    }
    defaults: dict[str, Any] = {}
    for key, value in read_yaml(path, as_text=True).items():
        if (option := options.get(key.removeprefix("--").replace("_", "-").lower())) is None:
            close = difflib.get_close_matches(key, options, 1)
            hint = f"did you mean {close[0]}?" if close else "see --help"
            raise InputError(f"{path}: '{context.command_path}' has no option {key!r}; {hint}")
        if option.name in defaults:
            raise InputError(f"{path}: {key} is given twice, under two names")
        typed = _as_typed(value, option.multiple or option.nargs == -1, f"{path}: {key}")
        defaults[str(option.name)] = typed
    context.default_map = defaults


Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        is_eager=True,
        callback=_read_config,
        help="A YAML file that holds any of these options, as if typed here. The command line wins.",
    ),
]


def command_line(context: typer.Context) -> str:
    """The running command with every option that is not at its default, wherever it was given."""
    words = context.command_path.split()
    for option in context.command.params:
        value = context.params[str(option.name)]
        if option.name in _NOT_REPEATED or value is None or value == option.default:
            continue
        flag = option.opts[:1] if option.param_type_name == "option" else []
        for each in value if isinstance(value, list | tuple) else [value]:
            words += flag if each is True else [*flag, str(each)]
    return shlex.join([*words, "--out", "out"])
