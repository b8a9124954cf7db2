"""`askance lidar`: the commands that look at data and detectors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askance.cli import lidar_options as opt
from askance.cli.attack_options import AttackOptions
from askance.cli.option_groups import grouped
from askance.cli.options import Json, OutFolder, Running, Seed, listed
from askance.cli.printing import print_json, print_notes, print_table, quiet_stdout
from askance.errors import InputError
from askance.text import counted

if TYPE_CHECKING:
    from askance.lidar.size_comparison import SizeComparison

app = typer.Typer(no_args_is_help=True)

NoCheck = Annotated[bool, typer.Option("--no-check", help="Use even labels that do not fit their scans.")]
_BARS = " ▁▂▃▄▅▆▇█"


def _cell(value: float | None, decimals: int) -> str:
    return "–" if value is None else f"{value:.{decimals}f}"


def _sparkline(counts: list[int]) -> str:
    pairs = [a + b for a, b in zip(counts[::2], counts[1::2], strict=True)]
    return "".join(_BARS[-(-count * (len(_BARS) - 1) // max(pairs))] for count in pairs)


def _print_comparison(comparison: "SizeComparison") -> None:
    print_table(
        [
            "Class",
            "In OTHER",
            "Count",
            "Other count",
            "Mean L x W x H m",
            "Other's m",
            "Length",
            "Width",
            "Height",
            "φ",
        ],
        (
            [
                name,
                pair.other_class,
                *(f"{sizes.count:,}" for sizes in (pair.sizes, pair.other_sizes)),
                *(
                    " x ".join(f"{side:.2f}" for side in sizes.mean_length_width_height_m)
                    for sizes in (pair.sizes, pair.other_sizes)
                ),
                *(f"{ratio - 1:+.1%}" for ratio in pair.length_width_height_ratios),
                f"{pair.phi:.2f}",
            ]
            for name, pair in comparison.classes.items()
        ),
        text_columns=2,
    )
    print_notes(
        [
            f"{counted(comparison.frames, 'frame')}, split {comparison.split or 'all'}, against "
            f"{comparison.other_frames:,}, split {comparison.other_split or 'all'}. φ is the Jensen-Shannon "
            "distance (at most 0.83) between their sizes; on few objects it is large by chance.",
            *comparison.notes,
        ]
    )


@app.command()
@grouped
def sizes(
    frames: opt.Frames,
    other: Annotated[
        Path | None, typer.Argument(metavar="[OTHER]", help="A dataset to compare with.", show_default=False)
    ] = None,
    other_split: Annotated[
        str | None, typer.Option(metavar="NAME", help="OTHER's split; the other options are for DATA.")
    ] = None,
    classes: opt.Classes = None,
    no_check: NoCheck = False,
    json: Json = False,
) -> None:
    """Show how narrowly the labelled objects' sizes are spread, or compare two datasets' sizes."""
    from askance import lidar

    if other is None and other_split is not None:
        raise InputError("--other-split is for a second dataset: askance lidar sizes DATA OTHER")
    dataset = frames.open(labels_only=True)
    if other is not None:
        second = lidar.open_dataset(other, other_split, labels_only=True)
        comparison = lidar.compare_sizes(dataset, second, listed(classes), check=not no_check, progress=True)
        print_notes([*dataset.notes, *second.notes])
        if json:
            print_json(comparison.model_dump())
        else:
            _print_comparison(comparison)
        return
    analysis = lidar.sizes(dataset, listed(classes), check=not no_check, progress=True)
    print_notes(dataset.notes)
    if json:
        print_json(analysis.model_dump())
        return
    scales = list(next(iter(analysis.classes.values())).js_distance_when_scaled)
    distances = [f"JS x{scale}" for scale in scales]
    print_table(
        ["Class", "Count", "Size m", "Std m", "90% within m", *distances, "0.5 to 1.5 of the mean"],
        (
            [
                name,
                f"{found.count:,}",
                f"{found.mean_size_m:.3f}",
                f"{found.std_size_m:.3f}",
                "{:.2f} to {:.2f}".format(*found.central_90_m),
                *(f"{distance:.2f}" for distance in found.js_distance_when_scaled.values()),
                _sparkline(found.histogram.counts),
            ]
            for name, found in analysis.classes.items()
        ),
    )
    print_notes(
        [
            f"{counted(analysis.frames, 'frame')}, split {analysis.split or 'all'}. Size is the cube root "
            "of volume. JS is the Jensen-Shannon distance (at most 0.83) to the same objects with their "
            "lengths scaled."
        ]
    )


@app.command()
@grouped
def detect(
    *,
    model: Annotated[str, typer.Option(metavar="M", help=opt.MODEL_HELP, show_default=False)],
    out: OutFolder,
    repair: opt.Repair = False,
    scans: opt.Scans,
    runtime: opt.Runtime,
    running: Running,
    json: Json = False,
) -> None:
    """Run a detector, and write its predictions in the dataset's own format."""
    from askance import lidar

    dataset = scans.open()
    print_notes(dataset.notes)
    with quiet_stdout():
        found = lidar.detect(dataset, runtime.load(model), out, repair=repair, **running.arguments)
    boxes = sum(map(len, found.values()))
    if json:
        print_json({"out": str(out), "frames": len(found), "boxes": boxes})
    else:
        typer.echo(f"Wrote {boxes:,} boxes in {counted(len(found), 'frame')} to {out}")


@app.command()
@grouped
def evaluate(
    frames: opt.Frames,
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="Their folder or file.")],
    classes: opt.Classes = None,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add 95% intervals.")] = False,
    seed: Seed = 0,
    no_check: NoCheck = False,
    json: Json = False,
) -> None:
    """Score predictions by the dataset's own benchmark."""
    from askance import lidar

    dataset = frames.open(labels_only=True)
    evaluation = lidar.evaluate(
        dataset, predictions, classes=listed(classes), intervals=intervals, seed=seed, check=not no_check
    )
    notes = [*dataset.notes, *evaluation.notes]
    if json:
        print_json({**evaluation.figures, "split": dataset.split, "frames": len(dataset), "notes": notes})
    else:
        print_table(evaluation.table[0], evaluation.table[1:])
    print_notes(notes)


@app.command()
@grouped
def attack(
    *,
    attack: Annotated[str, typer.Option(metavar="A", help=opt.ATTACK_HELP, show_default=False)],
    out: OutFolder,
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help=f"For a search, or to stand in for labels. {opt.MODEL_HELP}"),
    ] = None,
    options: AttackOptions,
    scans: opt.Scans,
    runtime: opt.Runtime,
    running: Running,
    no_check: NoCheck = False,
    json: Json = False,
) -> None:
    """Write an attacked copy of the data, in its own format, with a manifest of every label's change."""
    from askance import lidar

    dataset = scans.open()
    print_notes(dataset.notes)
    with quiet_stdout():
        detector = None if model is None else runtime.load(model)
        manifest = lidar.attack(
            dataset, attack, out, detector, check=not no_check, **options.arguments, **running.arguments
        )
    print_notes(manifest.settings["notes"])
    if json:
        provenance = manifest.model_dump(include={"seed", "models"})
        print_json({"out": str(out), "frames": len(manifest.frames), **manifest.settings, **provenance})
        return
    rows = [
        [name, f"{of['objects']:,}", _cell(of["mean_abs_sigma"], 4), _cell(of["realised_phi"], 3)]
        for name, of in manifest.settings["classes"].items()
        if of["mean_abs_sigma"] is not None
    ]
    if rows:
        print_table(["Class", "Objects", "Mean |sigma|", "Realised phi"], rows)
    typer.echo(f"Wrote {counted(len(manifest.frames), 'frame')} to {out}")
