"""The tables of docs/hardening-results.md: train each model on KITTI's train split, and audit it on val.

Each model's weights and audit stay in --out, and a second call does only what is missing. A GPU is advisable.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import DATA

from askance import lidar
from askance.lidar.auditing.resampling import ResamplingUnits
from askance.lidar.datasets.label_table import LabelTable

METHODS = {
    "plain": {},
    "scar0.2": {"scar": 0.2},
    "scar0.4": {"scar": 0.4},
    "random0.4": {"random_scaling": 0.4},
}
TITLES = {"plain": "Plain", "scar0.2": "ScAR(0.2)", "scar0.4": "ScAR(0.4)", "random0.4": "Random(0.4)"}
CHECKPOINTS = {
    "pointpillars": "pointpillar.pth",
    "second": "second.pth",
    "parta2": "parta2.pth@PartA2_pool6.yaml",
}
BLIND = [f"blind:{sigma}" for sigma in (-0.4, -0.3, -0.2, -0.1, 0.1, 0.2, 0.3, 0.4)]
RESCANNED = [f"blind:{sigma}" for sigma in (-0.4, -0.2, 0.2, 0.4)]
ATTACKS = [
    "model:0.1",
    "model:0.2",
    "model:0.4",
    *BLIND,
]
MODELS = [
    *(f"compact_{method}_{seed}" for seed in range(3) for method in METHODS),
    *(f"{arch}_{method}_0" for arch in CHECKPOINTS for method in ("plain", "scar0.2", "scar0.4")),
]


def make(name, out, objects, compact_recipe):
    """Train and audit one model. The paper's architectures are fine-tuned, or if plain, left as they are."""
    from askance.lidar.training import train

    arch, method, seed = name.split("_")
    weights, compact = out / f"{name}.safetensors", arch == "compact"
    start = {"arch": arch, **compact_recipe} if compact else {"init": f"{DATA}/openpcdet/{CHECKPOINTS[arch]}"}
    if not compact and method == "plain":
        weights = start["init"]
    elif not weights.exists():
        options = {
            "classes": ["Car"],
            "objects": objects,
            "seed": int(seed),
            "loaders": 0,
            "held_out_frames": 0,
            **start,
            **METHODS[method],
        }
        run = train(lidar.open_dataset(DATA / "kitti", "train"), weights, **options)
        print(f"{name}: {len(run.losses)} steps in {run.seconds:.0f} s ({run.runtime})", file=sys.stderr)
    data, attacks = lidar.open_dataset(DATA / "kitti", "val"), ATTACKS if compact else BLIND
    for ending, tried, scaling in (("json", attacks, "grounded"), ("rescan.json", RESCANNED, "rescan")):
        options = {"classes": ["Car"], "scaling": scaling, "check": False, "cache": False}
        audit = lidar.audit(data, {name: weights}, tried, **options)
        (out / f"{name}.{ending}").write_text(audit.results.model_dump_json(), "utf-8")


class Figures:
    """Means over seeds. Intervals resample whole drives, the same ones for every model."""

    def __init__(self, out, ending="json"):
        data = lidar.open_dataset(DATA / "kitti", "val")
        labels = LabelTable.of_labels(data)
        units = ResamplingUnits.of(data, labels, seed=0)
        self.resampling, self.units = units.resampling, units.of_objects[labels.objects.labels == "Car"]
        self.audits = {}
        for name in MODELS:
            if (path := out / f"{name}.{ending}").exists():
                self.audits.setdefault(tuple(name.split("_")[:2]), []).append(lidar.AuditResults.load(path))

    def rows(self, model, attack):
        return [audit.select(attack=attack)[0] for audit in self.audits[model]]

    def mean(self, model, attack, figure="recall"):
        return np.mean([getattr(row, figure) for row in self.rows(model, attack)])

    def hits(self, model, attack):
        return 100 * np.mean([row.found for row in self.rows(model, attack)], axis=0)

    def with_interval(self, hits, sign=""):
        value, (low, high) = self.resampling.mean(self.units, hits)
        return f"{value:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"

    def share_kept(self, hits, base):
        """The lowest of several recalls, as a percentage of another."""
        totals = np.min([self.resampling.totals(self.units, each) for each in hits], axis=0)
        value = 100 * min(each.sum() for each in hits) / base.sum()
        low, high = self.resampling.interval(100 * totals / self.resampling.totals(self.units, base), value)
        return f"{value:.1f} ({low:.0f} to {high:.0f})"


def print_table(title, header, rows):
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")


def print_recalls(title, figures, models, attacks):
    rows = [[m[0], TITLES[m[1]], *(f"{figures.mean(m, a):.1f}" for a in attacks)] for m in models]
    print_table(title, ["Detector", "Training", *attacks], rows)


def print_tables(figures, rescanned):
    compact = [model for model in figures.audits if model[0] == "compact"]
    tuned = [model for model in figures.audits if model[0] != "compact"]
    rows = []
    for model in figures.audits:
        clean, base = figures.hits(model, "clean"), figures.hits((model[0], "plain"), "clean")
        groups = (["blind:-0.2"], ["blind:0.2"], BLIND)
        kept = [
            figures.share_kept([figures.hits(model, attack) for attack in group], base) for group in groups
        ]
        seeds = ", ".join(f"{row.recall:.1f}" for row in figures.rows(model, "clean"))
        change = "" if model[1] == "plain" else figures.with_interval(clean - base, "+")
        rows.append([model[0], TITLES[model[1]], figures.with_interval(clean), seeds, change, *kept])
    header = [
        "Clean recall",
        "By seed",
        "Against plain",
        "Kept at -0.2, %",
        "Kept at +0.2, %",
        "Kept at worst, %",
    ]
    print_table("Summary", ["Detector", "Training", *header], rows)

    attacks = ["clean", "blind:-0.2", "blind:0.2"]
    rows = [
        [m[0], TITLES[m[1]], *(f"{figures.mean(m, a, 'ap'):.1f}" for a in attacks)] for m in figures.audits
    ]
    print_table("Table I", ["Detector", "Training", *attacks], rows)

    shown = (("asr", 1), ("mean_abs_sigma", 3), ("asr_per_sigma", 0))
    rows = [
        [a, *(f"{figures.mean(compact[0], a, key):.{decimals}f}" for key, decimals in shown)] for a in ATTACKS
    ]
    print_table("Table II", ["Attack", "ASR", "Mean \\|σ\\|", "ASR / mean \\|σ\\|"], rows)

    rivals = ("compact", "scar0.4"), ("compact", "random0.4")
    rows = []
    for attack in ["clean", *ATTACKS]:
        gain = figures.with_interval(np.subtract(*(figures.hits(model, attack) for model in rivals)), "+")
        rows.append([attack, *(f"{figures.mean(model, attack):.1f}" for model in compact), gain])
    print_table(
        "Table III", ["Attack", *(TITLES[model[1]] for model in compact), "ScAR(0.4) less random"], rows
    )

    print_recalls("The paper's architectures", figures, tuned, ["clean", *BLIND])
    print_recalls("Rescanned objects", rescanned, rescanned.audits, ["clean", *RESCANNED])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", help="OpenPCDet's object database of the train split")
    parser.add_argument("--out", type=Path, default=Path("out/tables"))
    parser.add_argument("--jobs", type=int, default=1, help="models to train side by side")
    parser.add_argument(
        "--only", choices=MODELS, metavar="MODEL", help="make just this one, and print nothing"
    )
    parser.add_argument("--steps", type=int, help="of the compact detector, in place of its default schedule")
    parser.add_argument("--batch-size", type=int, default=4, help="of the compact detector")
    given = parser.parse_args()
    if given.objects is None:
        print("Skipped: this trains 18 models, and needs --objects.")
        return
    given.out.mkdir(parents=True, exist_ok=True)
    if given.only:
        make(given.only, given.out, given.objects, {"steps": given.steps, "batch_size": given.batch_size})
        return
    missing = [name for name in MODELS if not (given.out / f"{name}.rescan.json").exists()]
    commands = [[sys.executable, *sys.argv, "--only", name] for name in missing]
    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(subprocess.check_call, commands))
    print_tables(Figures(given.out), Figures(given.out, "rescan.json"))


if __name__ == "__main__":
    main()
