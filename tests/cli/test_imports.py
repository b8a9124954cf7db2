import subprocess
import sys

import pytest

EXTRAS = {"torch", "cv2", "av", "transformers", "onnxruntime", "rosbags", "ray", "rerun", "sklearn"}


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import askance.cli.main", EXTRAS | {"numpy", "numba", "pydantic"}),
        ("from askance import camera, lidar; import askance.report.lidar", EXTRAS),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(statement, unwanted):
    script = f"{statement}; import sys; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "askance" in imported
    assert not unwanted & set(imported)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    from askance.errors import InputError
    from askance.lidar import load_detector

    (tmp_path / "net.pth").touch()
    monkeypatch.setitem(sys.modules, "askance.lidar.detectors.network", None)
    with pytest.raises(InputError, match=r"needs the 'torch' extra"):
        load_detector(tmp_path / "net.pth")
