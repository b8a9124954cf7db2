"""Lists the NumPy names and keyword arguments in a folder's code that NumPy 1 lacks. Run it with NumPy 1."""

import ast
import inspect
import re
import sys
from functools import reduce
from pathlib import Path

import numpy as np

# NumPy 2 added these to arrays, and to functions whose signatures Python cannot see.
NEW_ATTRIBUTES = {"mT", "to_device"}
NEW_KEYWORDS = {"device", "stable", "min", "max"}
MISSING = object()


def lacks_keyword(function, keyword):
    if keyword in NEW_KEYWORDS or (keyword == "copy" and function in (np.asarray, np.asanyarray)):
        return True
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except (TypeError, ValueError) as error:
        return isinstance(error, TypeError)
    return False


def faults(path):
    source = path.read_text("utf-8")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "numpy":
            try:
                exec(ast.unparse(node), {})
            except ImportError:
                yield node
        target = node.func if isinstance(node, ast.Call) else node
        if not isinstance(target, ast.Attribute):
            continue
        if re.fullmatch(r"np(\.\w+)+", name := ast.unparse(target)):
            found = reduce(lambda owner, part: getattr(owner, part, MISSING), name.split(".")[1:], np)
            keywords = [keyword.arg for keyword in getattr(node, "keywords", []) if keyword.arg]
            if found is MISSING or any(lacks_keyword(found, keyword) for keyword in keywords):
                yield node
        # Tensors have had `mT` for longer.
        elif target.attr in NEW_ATTRIBUTES and "torch" not in source:
            yield node


if not np.__version__.startswith("1."):
    sys.exit(f"this is NumPy {np.__version__}")
lines = {
    f"{path}:{node.lineno}: not in NumPy 1: {ast.unparse(node)}"
    for path in Path(sys.argv[1]).rglob("*.py")
    for node in faults(path)
}
sys.exit("\n".join(sorted(lines)) or None)
