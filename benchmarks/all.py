"""Every timing of the docs, one benchmark after another. Run it on an idle machine.

python benchmarks/all.py
"""

import subprocess
import sys
from pathlib import Path

TIMINGS = (
    "lidar",
    "networks_cpu",
    "networks_gpu",
    "rescan",
    "conditions",
    "weather",
    "datasets_command",
    "datasets_nuscenes",
    "datasets_waymo",
    "training_speed",
    "training_hardening",
    "camera_wap",
    "camera_pgd",
    "camera_watch",
    "camera_latency",
    "commands",
    "scale",
)

if __name__ == "__main__":
    failed = []
    for name in TIMINGS:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
