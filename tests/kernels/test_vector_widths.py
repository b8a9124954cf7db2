"""The SIMD kernels check no bounds, and their vector width depends on the processor."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features


@pytest.mark.parametrize(
    ("features", "width"),
    # The last mention of a feature counts for LLVM, so it builds AVX-512's width from AVX2 instructions.
    [("", 16), ("+avx,+avx2,+fma,+avx512f,-avx512f", 32)],
    ids=["generic", "avx2-at-the-width-of-avx512"],
)
def test_kernels_are_right_and_stay_within_their_buffers(features, width, tmp_path):
    if features and not get_host_cpu_features().get("avx2"):
        pytest.skip("needs a processor with AVX2")
    # Numba's cache does not tell checked code from unchecked, so it gets a folder of its own.
    numba = {
        "CPU_NAME": "generic",
        "CPU_FEATURES": features,
        "BOUNDSCHECK": "1",
        "OPT": "0",
        "CACHE_DIR": tmp_path,
    }
    run = subprocess.run(
        [sys.executable, "-m", "tests.kernels.guarded_run"],
        env=os.environ | {f"NUMBA_{name}": value for name, value in numba.items()},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stdout) == (0, f"{width}\n"), run.stderr
