"""How often the fault checks fire on real driving, and on cameras that have failed. No detector is needed.

Usage: python benchmarks/camera_faults.py DATA [design|scored]
"""

import io
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from askance import camera
from askance.camera.monitor.faults import fault_checks

KITTI = "kitti-raw/2011_09_26/2011_09_26_drive_{}_sync/image_02/data"
#: Each part's sources, with the range of their frames. The checks' constants were chosen on `design` alone.
PARTS = {
    "design": [
        ("bdd100k/images/100k/train", 0, 100),
        ("long-drive/udacity.mp4", 0, 2807),
        ("clips/solidWhiteRight.mp4", 0, None),
        (KITTI.format("0005"), 0, None),
    ],
    "scored": [
        ("bdd100k/images/100k/train", 100, None),
        ("bdd100k/track/images", 0, None),
        ("long-drive/udacity.mp4", 2807, None),
        ("clips/project_video_cut.mp4", 0, None),
        ("clips/test_small1.mp4", 0, None),
        ("clips/test_video.mp4", 0, None),
        (KITTI.format("0009"), 0, None),
        ("kitti-360deg/training/image_2", 0, None),
    ],
}
RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal(8_000_000, np.float32)


def noisy(image: np.ndarray, sigma: float) -> np.ndarray:
    start = RNG.integers(len(NOISE) - image.size)
    noise = NOISE[start : start + image.size].reshape(image.shape)
    return cv2.addWeighted(image, 1, noise, sigma, 0, dtype=cv2.CV_8U)


#: None of these is a fault. The last three are the darkening attack's median and strongest doses.
CONDITIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "as recorded": lambda image: image,
    "fog, 15% contrast": lambda image: cv2.convertScaleAbs(image, alpha=0.15, beta=170),
    "25% light, noise 3": lambda image: noisy(cv2.convertScaleAbs(image, alpha=0.25), 3),
    "11% light": lambda image: cv2.convertScaleAbs(image, alpha=0.11),
    "4% light": lambda image: cv2.convertScaleAbs(image, alpha=0.04),
    "2% light": lambda image: cv2.convertScaleAbs(image, alpha=0.02),
}


def frames_of(data: Path, name: str, first: int, end: int | None) -> Iterator[np.ndarray]:
    return (frame.image for frame in islice(camera.open_source(data / name, labels=False), first, end))


def with_clock(images: list[np.ndarray], place: tuple[int, int]) -> list[np.ndarray]:
    return [
        cv2.putText(image.copy(), f"12:00:{number / 25:06.3f}", place, 0, 0.8, (255, 255, 255), 2)
        for number, image in enumerate(images)
    ]


def braking(picture: np.ndarray, number: int) -> np.ndarray:
    """A frame from a car that brakes evenly to a stop at frame 20, while a far pedestrian crosses."""
    zoom = cv2.getRotationMatrix2D((320, 180), 0, 1.16 - 0.0004 * max(20 - number, 0) ** 2)
    image = cv2.warpAffine(picture, zoom, (640, 360))
    return noisy(cv2.rectangle(image, (200 + number, 170), (208 + number, 194), (20, 20, 20), -1), 1)


def filmed(images: list[np.ndarray], crf: int | None) -> list[np.ndarray]:
    """With a running clock burnt in and, given `crf`, through H.264 with a key frame each second."""
    stamped = with_clock(images, (10, 30))
    if crf is None:
        return stamped
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as container:
        stream = container.add_stream("libx264", 25, {"crf": str(crf), "g": "25", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        for image in stamped:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode(None))
    with av.open(io.BytesIO(file.getvalue())) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def faults_in(images: Iterable[np.ndarray]) -> list[bool]:
    checks = fault_checks()
    return [checks(image)[0] is not None for image in images]


def real_driving(data: Path, part: str) -> None:
    print("Faults on real frames", *CONDITIONS, sep=" | ")
    for name, first, end in PARTS[part]:
        checks, faults, count = {condition: fault_checks() for condition in CONDITIONS}, Counter[str](), 0
        for image in frames_of(data, name, first, end):
            count += 1
            for condition, change in CONDITIONS.items():
                faults[condition] += checks[condition](change(image))[0] is not None
        print(
            f"{name}, {count} frames", *(faults[condition] for condition in CONDITIONS), sep=" | ", flush=True
        )


def simulated_cameras(data: Path, part: str) -> None:
    """Two seconds made from the start of each short drive. The first ten frames are not counted."""
    print("Percent of frames that are faults | raw | CRF 23 | CRF 30")
    starts = [
        [cv2.resize(image, (640, 360)) for image in frames_of(data, name, 0, 5)]
        for name, _, _ in PARTS[part]
        if "clips" in name or "raw" in name
    ]
    pictures = [start[-1] for start in starts]
    y, x = np.mgrid[-1:1:360j, -1:1:640j]
    glow = np.exp(-((x - 0.3) ** 2) - y**2)[..., None].repeat(3, 2)
    covered = [(level + leak * glow).astype(np.uint8) for level, leak in ((4, 0), (10, 10), (25, 0))]
    cases = {
        "frozen while driving": [start + start[-1:] * 45 for start in starts],
        "the same, clock in the middle": [
            with_clock(start + start[-1:] * 45, (230, 180)) for start in starts
        ],
        "braking (no fault)": [[braking(picture, number) for number in range(50)] for picture in pictures],
        "frozen from the start": [[picture] * 50 for picture in pictures],
        "one colour": [[np.full_like(pictures[0], colour)] * 50 for colour in (0, 255, (0, 0, 200))],
        **{
            f"{name}, noise {sigma}": [[noisy(picture, sigma) for _ in range(50)] for picture in stills]
            for name, stills, sigmas in (
                ("covered", covered, (3, 8)),
                ("standing (no fault)", pictures, (1, 3)),
            )
            for sigma in sigmas
        },
    }
    for name, videos in cases.items():
        shares = (np.mean([faults_in(filmed(video, crf))[10:] for video in videos]) for crf in (None, 23, 30))
        print(name, *(f"{100 * share:.1f}" for share in shares), sep=" | ", flush=True)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for measure in (simulated_cameras, real_driving):
        measure(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "scored")
