import subprocess
import sys

import pytest
import torch

from askance.errors import InputError
from askance.models import devices
from askance.models.devices import Runtime


def test_the_default_is_a_gpu_only_if_there_is_one():
    assert Runtime.resolve().device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    assert str(Runtime.resolve("cpu")) == "cpu, float32"


@pytest.mark.parametrize(
    ("device", "precision", "cause"),
    [
        ("gpu", "float32", "not cpu, cuda or cuda:N"),
        ("cuda:999", "float32", "no GPU|no device"),
        ("cpu", "half", "not one of"),
        ("cpu", "float16", "for GPUs"),
        ("cpu", "bfloat16", "no bfloat16"),
    ],
)
def test_what_cannot_run_is_refused(device, precision, cause, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    with pytest.raises(InputError, match=cause):
        Runtime.resolve(device, precision)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_computing_sets_the_format(dtype):
    with Runtime(torch.device("cpu"), dtype).computing():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype


# PyTorch cannot be put back to its defaults, so each setting gets a forked process of its own.
PRECISION_SCRIPT = """
import os, sys
import torch
from torch import backends as b
from askance.models.devices import true_float32

OPERATIONS = [b.mkldnn.matmul, b.mkldnn.conv, b.cuda.matmul, b.cudnn.conv]
torch.cuda.is_available = lambda: True

def read(getter):
    try:
        return getter()
    except RuntimeError:
        return "refused"

def settings():
    old = torch.get_float32_matmul_precision, lambda: b.cuda.matmul.allow_tf32, lambda: b.cudnn.allow_tf32
    now = [*map(read, old), *(level.fp32_precision for level in [b, b.cudnn, b.mkldnn, *OPERATIONS])]
    # Which levels follow the top one shows only when that changes.
    for top in ("ieee", "tf32"):
        with b.flags(top):
            now += [level.fp32_precision for level in OPERATIONS]
    return now

for statement in sys.argv[1:]:
    if os.fork() == 0:
        exec(statement)
        before = settings()
        with true_float32():
            assert {level.fp32_precision for level in OPERATIONS} <= {"ieee", "none"}, statement
        assert settings() == before, statement
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_true_float32_overrides_every_setting_and_restores_it_exactly():
    levels = [
        "b",
        "b.cudnn",
        "b.cudnn.conv",
        "b.cudnn.rnn",
        "b.cuda.matmul",
        "b.mkldnn.matmul",
        "b.mkldnn.conv",
    ]
    statements = [f"{level}.fp32_precision = {value!r}" for level in levels for value in ("ieee", "tf32")]
    statements += [f"{level}.fp32_precision = 'bf16'" for level in levels if "cud" not in level]
    statements += [f"torch.set_float32_matmul_precision({name!r})" for name in ("highest", "high", "medium")]
    statements += ["b.cuda.matmul.allow_tf32 = True", "b.cudnn.allow_tf32 = False", "pass"]
    statements += [
        "b.mkldnn.set_flags(_fp32_precision='bf16')",
        "b.fp32_precision = b.cudnn.fp32_precision = 'tf32'",
    ]
    subprocess.run([sys.executable, "-c", PRECISION_SCRIPT, *statements], check=True)


@pytest.mark.parametrize("value", ["ieee", "tf32", "bf16"])
def test_the_users_fp32_precision_changes_no_box_of_either_sensor(real_data, run_cli, tmp_path, value):
    def detect(name):
        scans = real_data / "kitti", "--limit", 1, "--model", real_data / "openpcdet/pointpillar.pth"
        lidar = run_cli("lidar", "detect", *scans, "--no-cache", "--out", tmp_path / name)
        image = real_data / "darknet/dog.jpg", "--model", real_data / "darknet/yolo-fastest-1.1-xl.weights"
        camera = run_cli("camera", "detect", *image, "--json")
        assert (lidar.status, camera.status) == (0, 0), lidar.err + camera.err
        [boxes] = (tmp_path / name).rglob("0*.txt")
        return boxes.read_text(), camera.out

    expected = detect("default")
    with torch.backends.flags(value):
        assert detect("set") == expected
        assert torch.backends.fp32_precision == value
    assert torch.get_float32_matmul_precision() == "highest"
