import os
import shutil
import subprocess
import sys
from pathlib import Path

import askance
from tests.conftest import unavailable


def test_a_read_only_install_with_a_read_only_home_works(real_data, tmp_path):
    install, home, temporary = tmp_path / "install", tmp_path / "home", tmp_path / "tmp"
    shutil.copytree(Path(askance.__file__).parent, install / "askance", ignore=lambda *_: ["__pycache__"])
    home.mkdir()
    temporary.mkdir()
    for folder in (home, *(path for path in install.rglob("*") if path.is_dir())):
        folder.chmod(0o555)
    # Root ignores permissions, unless it gives up that capability.
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if unprivileged and not shutil.which("setpriv"):
        unavailable("root needs setpriv for this test")
    command = ["lidar", "attack", real_data / "kitti", "--limit=1", "--attack=blind:0.2", "--out=attacked"]
    run = subprocess.run(
        [*unprivileged, sys.executable, "-m", "askance", *command],
        env={"PATH": os.defpath, "HOME": home, "TMPDIR": temporary, "PYTHONPATH": install},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert len(list(tmp_path.glob("attacked/**/*.bin"))) == 1
    assert list(tmp_path.rglob("*.nbi")) == []
