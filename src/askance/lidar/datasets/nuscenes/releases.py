"""Finding a release's tables under a root, and the scenes of each split."""

from pathlib import Path

from askance.errors import InputError
from askance.io.documents import read_json, validated
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.splits import refuse_unknown
from askance.limits import MAX_LIST_BYTES

#: The devkit's file for users' own splits, beside the tables.
CUSTOM_SPLITS = "splits.json"

_VAL_NUMBERS = (
    "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 "
    "775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073"
)
VAL_SCENES = frozenset(
    f"scene-{number:04d}"
    for span in _VAL_NUMBERS.split()
    for number in range(int(span.split("-")[0]), int(span.split("-")[-1]) + 1)
)
_MINI_VAL_SCENES = frozenset(["scene-0103", "scene-0916"])


def table_folders(path: Path) -> list[Path]:
    """A root's folders of tables. `path` may also be one of them, or hold roots as OpenPCDet keeps them."""
    for pattern in ("", "*/", "v1.0-*/v1.0-*/"):
        tables = (table for table in path.glob(f"{pattern}sample_data.json") if table.parent.name[:1] != ".")
        if folders := sorted(table.parent for table in tables):
            return folders
    return []


def choose_tables(path: Path, split: str | None) -> Path:
    """The release that holds `split`: the full one unless a mini or test split is asked for."""
    folders = table_folders(path)
    wanted = "test" if split == "test" else "mini" if (split or "").startswith("mini_") else "trainval"
    for ending in (wanted, "trainval", "mini"):
        if fitting := [folder for folder in folders if folder.name.endswith(ending)]:
            folders = fitting
            break
    if len(folders) > 1:
        raise InputError(f"{path} holds several releases; name one of {', '.join(map(str, folders))}")
    return folders[0]


def choose_scenes(tables: Path, names: list[str], options: DatasetOptions) -> tuple[str | None, set[str]]:
    """The split to read and its scenes, among the release's scene `names`. None stands for every scene."""
    scenes, prefix = set(names), "mini_" if tables.name.endswith("mini") else ""
    val = scenes & (_MINI_VAL_SCENES if prefix else VAL_SCENES)
    known = {f"{prefix}train": scenes - val, f"{prefix}val": val}
    if tables.name.endswith("test"):
        known = {"test": scenes}
    if (custom := tables / CUSTOM_SPLITS).is_file():
        listed = validated(dict[str, list[str]], read_json(custom, MAX_LIST_BYTES), custom)
        known |= {name: scenes.intersection(members) for name, members in listed.items()}
    known = {name: members for name, members in known.items() if members}
    asked = options.split or options.usual_split
    for name in (asked, prefix + asked):
        if name in known:
            return name, known[name]
    refuse_unknown(options.split, known, tables)
    return None, scenes
