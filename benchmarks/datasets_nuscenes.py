"""nuScenes opened and scored by Askance and by nuscenes-devkit, each in a process of its own.

The generated release is a tenth of trainval, or with --full all of it (3 GB on disk, and several minutes).
ASKANCE_DEVKIT_PYTHON names the Python that has the devkit; by default, this one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generated_nuscenes import OBJECTS, SAMPLES, TRAINVAL_SCENES, VERSION, write_release
from timing import DATA, print_comparison, print_machine

DEVKIT_PYTHON = os.environ.get("ASKANCE_DEVKIT_PYTHON", sys.executable)
# The peak comes from /proc, because the kernel's other count includes the parent's memory.
MEASURED = """
import json, re, sys, tempfile, time
root, version, split = sys.argv[1:]
{imports}
began, cpu = time.perf_counter(), time.process_time()
{opening}
opened = time.perf_counter()
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e6
nds = {scoring} if split != "all" else None
times = dict(open_s=opened - began, work_s=time.perf_counter() - began, cpu_s=time.process_time() - cpu)
print(json.dumps(dict(times, peak_gb=peak, nds=nds)))
"""
OURS = MEASURED.format(
    # Where pandas is installed, Arrow imports it at its first call. Imports count in "whole process" only.
    imports="from askance import lidar\nimport askance.lidar.datasets.nuscenes, pyarrow\npyarrow.array([])",
    opening="data = lidar.open_dataset(root, split, labels_only=True)",
    scoring="lidar.evaluate(data, root + '/predictions.json').figures['nds']",
)
DEVKIT = MEASURED.format(
    imports="from nuscenes import NuScenes\nfrom nuscenes.eval.common.config import config_factory\n"
    "from nuscenes.eval.detection.evaluate import DetectionEval\nout = tempfile.TemporaryDirectory()",
    opening="data = NuScenes(version, root, verbose=False)",
    scoring="100 * DetectionEval(data, config_factory('detection_cvpr_2019'), root + '/predictions.json', "
    "split, out.name, False).evaluate()[0].nd_score",
)


def measure(python, program, *arguments):
    began = time.perf_counter()
    run = subprocess.run([python, "-c", program, *arguments], capture_output=True, text=True, check=True)
    return json.loads(run.stdout) | {"process_s": time.perf_counter() - began}


def compare(name, root, version, split):
    ours, theirs = (
        measure(sys.executable, OURS, root, version, split),
        measure(DEVKIT_PYTHON, DEVKIT, root, version, split),
    )
    for key, work in (
        ("open_s", "opened"),
        ("work_s", "opened and scored"),
        ("cpu_s", "the same in CPU time"),
        ("process_s", "whole process"),
    ):
        print_comparison(f"{name}, {work}", ours[key], "devkit", theirs[key])
    print(f"{name}, NDS: {ours['nds']:.4f}; devkit: {theirs['nds']:.4f}")
    return theirs["peak_gb"]


def main():
    print_machine()
    if subprocess.run([DEVKIT_PYTHON, "-c", "import nuscenes"], capture_output=True, check=False).returncode:
        print("Skipped: nuscenes-devkit is not installed.")
        return
    if (DATA / "nuscenes").is_dir():
        compare("Real mini_val", DATA / "nuscenes", "v1.0-mini", "mini_val")
    scenes = TRAINVAL_SCENES if "--full" in sys.argv else TRAINVAL_SCENES // 10
    name = f"{scenes * SAMPLES * OBJECTS:,} annotations"
    with tempfile.TemporaryDirectory() as folder:
        write_release(Path(folder), scenes)
        theirs = compare(f"Val of {name}", folder, VERSION, "val")
        ours = measure(sys.executable, OURS, folder, VERSION, "all")["peak_gb"]
    print(
        f"Peak memory to open all {name}: {ours:.2f} GB; devkit: {theirs:.2f} GB; {ours / theirs:.0%} of it"
    )


if __name__ == "__main__":
    main()
