"""Files that claim or expand to far more than real ones are refused, in a process with little memory."""

import json
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from askance.limits import MAX_BOXES_PER_FRAME
from tests.support.formats import WRITERS, toy_drives

KITTI_LINE = "{} 0 0 0 500 100 700 250 1.5 2 4 {} 1.6 20 0\n"
PCD = "FIELDS x y z w\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 {}\nPOINTS {}\nDATA {}\n"
CHILD = r"""
import json, re, resource, sys
from askance import lidar
from askance.errors import InputError

def use(root):
    try:
        dataset = lidar.open_dataset(root)
        dataset.scene(dataset.frame_ids[0])
        if (labels := dataset.root / "training/label_2").is_dir():
            return dataset.evaluate_files(labels).figures["ap"]["Car"]["3d"]["recall"]["hard"]
    except InputError as error:
        return str(error)

sound, hostile = json.loads(sys.argv[1])
# Libraries reserve much address space as they load, so sound data goes first.
list(map(use, sound))
cap = 1024 * int(re.search(r"VmSize:\s*(\d+)", open("/proc/self/status").read())[1]) + 400_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(json.dumps({name: use(root) for name, root in hostile.items()}))
"""


def sparse(size, head=b""):
    def write(path):
        with path.open("wb") as file:
            file.write(head)
            file.truncate(size)

    return write


def holding(content):
    return lambda path: path.write_bytes(content.encode() if isinstance(content, str) else content)


def wide_npy(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 500)}
        )
        file.truncate(4 * 10**9 + 1000)


def lzf_bomb(path):
    packed = b"\x00\x00" + b"\xe0\xff\x00" * 4_600_000
    header = PCD.format(97, 3_000_000, "binary_compressed").encode()
    path.write_bytes(header + struct.pack("<II", len(packed), 1_200_000_000) + packed)


def repeated_rows(path):
    row = pq.read_table(path).column(1)[0]
    pq.write_table(pa.table({"key.frame_timestamp_micros": pa.repeat(row, 3_000_000)}), path)


def nested_field(path):
    path.write_text(path.read_text().replace("{", '{"extra": ' + "[" * 150_000 + "]" * 150_000 + ",", 1))


# A format, the file to replace, what to put there, and what the refusal says.
CASES = {
    "scan": ("kitti", "training/velodyne/*", sparse(4 * 10**9), "points is past the limit"),
    "label file": ("kitti", "training/label_2/*", sparse(4 * 10**9), "bytes is past the limit"),
    "boxes": ("kitti", "training/label_2/*", holding(KITTI_LINE.format("Car", 0) * 300_000), "boxes in one"),
    "long name": (
        "kitti",
        "training/label_2/*",
        holding(KITTI_LINE.format("a" * 10**6, 0) + KITTI_LINE.format("Car", 0) * 5000),
        "characters in a name",
    ),
    "drives": ("kitti", "drives.txt", sparse(4 * 10**9), "bytes is past the limit"),
    "sequence": ("kitti-tracking", "training/label_02/*", sparse(4 * 10**9), "bytes is past the limit"),
    "split": ("npy", "ImageSets/*", sparse(4 * 10**9), "bytes is past the limit"),
    "long class": (
        "npy",
        "labels/*",
        holding("1 " * 7 + "a" * 10**6 + "\n1 1 1 1 1 1 1 a" * 5000),
        "characters",
    ),
    "wide array": ("npy", "points/*", wide_npy, "bytes is past the limit"),
    "claimed points": ("pcd", "points/*", holding(PCD.format(1, 19_000_000, "binary")), "truncated"),
    "claimed fields": ("pcd", "points/*", holding(PCD.format(10**8, 9, "ascii")), "past the limit"),
    "large cloud": (
        "pcd",
        "points/*",
        sparse(4 * 10**9, PCD.format(1, 9, "binary").encode()),
        "past the limit",
    ),
    "many points": (
        "pcd",
        "points/*",
        sparse(9 * 10**8, PCD.format(1, 5 * 10**7, "binary").encode()),
        "past the",
    ),
    "lzf": ("pcd", "points/*", lzf_bomb, "past the limit"),
    "parquet": ("waymo-parquet", "*/vehicle_pose/*", repeated_rows, "rows is past the limit"),
}
FULL_FRAME = "".join(
    KITTI_LINE.format("Car", 0)
    .replace(" 20 ", f" {20 + 3 * row} ")
    .replace("500 100 700", f"{row} 100 {row}.5")
    for row in range(MAX_BOXES_PER_FRAME // 4)
)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("caps memory as Linux does")

    def root(form):
        return WRITERS[form](tmp_path_factory.mktemp("limits"), toy_drives(1, 1, 1))

    hostile = {}
    readable = {
        "full": ("kitti", "*/label_2/*", holding(FULL_FRAME)),
        "nesting": ("nuscenes", "*/sample.json", nested_field),
    }
    for name, (form, pattern, write, *_) in (CASES | readable).items():
        hostile[name] = root(form)
        write(next(hostile[name].glob(pattern)))
    roots = json.dumps(
        [list(map(root, {case[0] for case in (CASES | readable).values()})), hostile], default=str
    )
    run = subprocess.run([sys.executable, "-c", CHILD, roots], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("name", CASES)
def test_refused_under_a_memory_cap(outcomes, name):
    assert CASES[name][3] in str(outcomes[name])


def test_a_crowded_frame_is_scored_under_the_same_cap(outcomes):
    assert outcomes["full"] == 100


def test_a_deeply_nested_field_that_is_not_needed_crashes_nothing(outcomes):
    # PyArrow 25 skips the field, and 27 refuses the file.
    assert outcomes["nesting"] is None or "sample.json" in outcomes["nesting"]
