"""Every accuracy figure in docs/wap.md.

By default it tries Yolo-Fastest-xl on a few images. `--full` runs both detectors on all the data, which needs
a GPU. `--cityscapes ROOT` adds those images.

The first 65 BDD100K stills were used to design the monitor and to choose wAP's constants, so they are never
scored. They share no ride with the other 135.
"""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from timing import DATA, print_machine

from askance import camera
from askance.camera.auditing.audit import TABLE_ONE
from askance.camera.sources import Source
from askance.monitoring.thresholds import per_frame_threshold

YOLO = DATA / "darknet/yolo-fastest-1.1-xl.weights"
DESIGN, STILLS = 65, 200
PAPER_ATTACKS = ["cw", "noise:least", "brightness:least"]


def stills(*spans: tuple[int, int]) -> Source:
    whole = camera.open_source(DATA / "bdd100k")

    def read():
        return (frame for span in spans for frame in islice(whole, *span))

    return Source(f"stills {spans}", read, sum(stop - start for start, stop in spans))


def cell(row: object, name: str) -> str:
    value, interval = getattr(row, name), getattr(row, f"{name}_ci", None)
    text = "-" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)
    return f"{text} ({interval[0]:.0f} to {interval[1]:.0f})" if interval else text


def show(title: str, rows: list, columns: str) -> None:
    print(f"\n{title}\n{' | '.join(columns.split())}")
    for row in rows:
        print(" | ".join(cell(row, name) for name in columns.split()), flush=True)


def show_audit(title: str, audit: camera.Audit) -> None:
    results = audit.results
    success = "attack goal attempted successes attack_success median_linf median_steps most_steps"
    show(f"{title}: attacks", results.attacks, f"{success} ap_clean ap_attacked")
    caught = "accuracy best_threshold_accuracy tpr fpr fpr_harmless"
    show(f"{title}: single frames", results.rows, f"attack monitor positives {caught}")
    if results.bursts:
        caught = "accuracy best_threshold_accuracy caught_by_third_frame caught mean_delay_frames"
        alarms = "false_alarms false_alarms_per_hour_bound"
        show(f"{title}: bursts", results.bursts, f"attack monitor rule bursts {caught} {alarms}")
        show(f"{title}: tracks", results.tracks, "attack monitor tracks lost_in_burst median_frames_to_lose")


def show_halves(clean: np.ndarray) -> None:
    rng, rates = np.random.default_rng(0), []
    for _ in range(2000):
        calibration, rest = np.array_split(rng.permutation(clean), 2)
        rates.append(100 * np.mean(rest > per_frame_threshold(calibration, np.arange(len(calibration)), 5)))
    print(f"\nCalibrated to 5% on half of the stills, 2,000 times: {np.mean(rates):.2f}% on the other half")


def run_full(detector: camera.Detector, cityscapes: Path | None, workers: int | None) -> None:
    def audit(title, source, attacks, monitors=("default",), **options):
        result = camera.audit(source, detector, attacks, monitors=monitors, workers=workers, **options)
        show_audit(title, result)
        return result

    scored, clips = stills((DESIGN, STILLS)), camera.open_source(DATA / "clips")
    parts = [
        audit("Design stills, for the attack's success only", stills((0, DESIGN)), ["cw"]),
        audit("Scored stills", scored, ["cw", "pgd", "noise", "brightness"]),
    ]
    show_halves(np.concatenate([part.outcomes.scores("default") for part in parts]))
    for count, goal, attacks in (
        (32, "hide:car", ["adaptive"]),
        (64, "hide:car", ["patch", "hijack"]),
        (48, "phantom:person", ["pgd:8"]),
        (48, "change:car:person", ["pgd:8"]),
    ):
        others = stills((0, DESIGN), (DESIGN + count, STILLS))
        audit(
            f"{count} scored stills",
            stills((DESIGN, DESIGN + count)),
            attacks,
            goal=goal,
            calibrate_on=others,
        )
    audit("Clips", clips, ["cw", "pgd", "hijack"], calibrate_on=stills((0, STILLS)))
    audit("Table I, BDD100K", scored, PAPER_ATTACKS, TABLE_ONE)
    if cityscapes:
        audit(
            "Table I, Cityscapes", [cityscapes, cityscapes / "leftImg8bit_sequence"], PAPER_ATTACKS, TABLE_ONE
        )
    monitors = ["bit7+map", "bit7+wap"]
    audit("Table II", clips, PAPER_ATTACKS, monitors, calibrate_on=stills((0, STILLS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--cityscapes", type=Path)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    print_machine()
    if not options.full:
        few = camera.audit(stills((DESIGN, DESIGN + 12)), YOLO, ["cw"], monitors=["default", "paper"])
        show_audit("Twelve stills", few)
        return
    precision = "float16" if torch.cuda.is_available() else "float32"
    for detector in (camera.load_detector(precision=precision), camera.load_detector(YOLO)):
        print(f"\n== {detector.name} on {detector.runtime}")
        run_full(detector, options.cityscapes, options.workers)


if __name__ == "__main__":
    main()
