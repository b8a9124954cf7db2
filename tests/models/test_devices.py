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
def test_computing_sets_the_format_and_restores_the_users_switches(dtype):
    with Runtime(torch.device("cpu"), dtype).computing():
        assert not torch.backends.cudnn.allow_tf32
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype
    assert torch.backends.cudnn.allow_tf32
