"""An audit of ten times the frames: its time, its peak memory and the size of its report.

It compares 4,000 simulated frames with 400 or, with --full, 40,000 (the size of Waymo val) with 4,000.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_machine

ATTACKS = ["blind:-0.2", "blind:0.2"]


def audit(frames: int) -> dict[str, float]:
    from askance import lidar
    from askance.report.lidar import save_audit

    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    detector = lidar.load_detector("python:cluster_detector:ClusterDetector")
    with tempfile.TemporaryDirectory() as folder:
        # Loading the kernels takes the same time for any size, and would flatter the ratio.
        save_audit(lidar.audit(lidar.SimulatedDataset(10), detector, ATTACKS, cache=False), folder)
        start, cpu_start = time.perf_counter(), time.process_time()
        result = lidar.audit(lidar.SimulatedDataset(frames), detector, ATTACKS, cache=False, progress=True)
        page = save_audit(result, folder)
        return {
            "seconds": time.perf_counter() - start,
            "cpu_seconds": time.process_time() - cpu_start,
            "memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            * (1 if sys.platform == "darwin" else 1024)
            / 1e6,
            "report_mb": page.stat().st_size / 1e6,
            "cars": result.rows[0].objects,
            "recall": result.rows[0].recall,
        }


def measure(frames: int) -> float:
    """Audit in a process of its own, whose peak memory is then this audit's."""
    command = [sys.executable, __file__, "--frames", str(frames)]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(
        f"{frames:,} frames: {figures['seconds']:,.1f} s, {figures['cpu_seconds']:,.1f} s of CPU; "
        f"peak memory {figures['memory_mb']:,.0f} MB; report "
        f"{figures['report_mb']:.1f} MB; clean recall {figures['recall']:.1f}% of {figures['cars']:,} cars",
        flush=True,
    )
    return figures["cpu_seconds"]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--frames"]:
        print(json.dumps(audit(int(sys.argv[2]))))
    else:
        print_machine()
        small = 4000 if "--full" in sys.argv else 400
        seconds = [measure(small), measure(10 * small)]
        print(f"Ten times the frames took {seconds[1] / seconds[0]:.2f} times the CPU time")
