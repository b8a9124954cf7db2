"""Reading YAML as plain data of a bounded size."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from askance.errors import InputError, as_input_error
from askance.io.files import read_text
from askance.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, MAX_CONFIG_VALUES, check_limit

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _check_expansion(text: str, source: Path) -> None:
    """Refuse a document that would be too large or too deep once its aliases are expanded."""
    values = 0
    # The count of values and the depth of what each anchor names.
    anchored: dict[str | None, tuple[int, int]] = {}
    # For each open collection: its anchor and the count of values before it; then its deepest child's depth.
    opened: list[tuple[str | None, int]] = []
    deepest = [0]
    for event in yaml.parse(text, _Loader):
        depth = 0
        if (tag := getattr(event, "tag", None)) is not None:
            raise InputError(f"{source}: the YAML tag {tag} is not allowed; use plain values")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise InputError(f"{source}: the alias *{event.anchor} is undefined or contains itself")
            size, depth = anchored[event.anchor]
            values += size
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1, 0
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop() + 1
            anchored[anchor] = values - before, depth
        deepest[-1] = max(deepest[-1], depth)
        check_limit(len(opened) + depth, MAX_CONFIG_DEPTH, "levels of nesting", source)
        check_limit(values, MAX_CONFIG_VALUES, "values", source)


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        content = super().construct_mapping(node, deep)
        if len(content) < len(node.value):
            [(key, _)] = Counter(key.value for key, _ in node.value).most_common(1)
            raise ValueError(f"it has the key {key!r} twice")
        return content


def read_yaml(path: Path, *, as_text: bool = False) -> dict[Any, Any]:
    """The mapping in a YAML file. Tags, loops of aliases and documents past the limits are refused.

    With `as_text`, values stay as they were written (YAML would read `0010` as 8, and `no` as False), and a
    repeated key is an error.
    """
    text = read_text(path, MAX_CONFIG_BYTES)
    if path.suffix.lower() == ".json":
        # JSON is YAML but for its tabs, which it holds only between values.
        text = text.replace("\t", " ")
    with as_input_error(f"{path} is not valid YAML", yaml.YAMLError, ValueError):
        _check_expansion(text, path)
        content = yaml.load(text, _TextLoader if as_text else _Loader)
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a mapping of settings")
    return content
