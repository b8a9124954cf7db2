"""Class names for weights that do not carry their own."""

from pathlib import Path

from askance.errors import InputError
from askance.io.files import read_text
from askance.limits import MAX_CONFIG_BYTES

_COCO = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack,
umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove,
skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple,
sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed,
dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink,
refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush"""
COCO_NAMES = tuple(name.strip() for name in _COCO.split(","))


def names_beside(weights: Path, count: int | None) -> tuple[str, ...]:
    """The `count` names in `WEIGHTS.names`, or in the only `.names` file of that length beside it.

    Failing that, 80 classes are COCO's and any others are known by their numbers.
    If `count` is unknown, only `WEIGHTS.names` will do.
    """
    own = weights.with_suffix(".names")
    if count is None and not own.is_file():
        raise InputError(f"{weights} does not name its classes; list them in {own.name}, one a line")
    paths = (
        [own] if own.is_file() else [path for path in weights.parent.glob("*.names") if path.name[0] != "."]
    )
    lists = {
        tuple(filter(None, map(str.strip, read_text(path, MAX_CONFIG_BYTES).splitlines()))) for path in paths
    }
    fitting = [names for names in lists if names and count in (None, len(names))]
    if len(fitting) == 1:
        return fitting[0]
    if own.is_file():
        raise InputError(f"{own} holds {len(lists.pop())} names, and {weights.name} has {count} classes")
    if fitting:
        raise InputError(f"several .names files beside {weights} fit it; save the right one as {own.name}")
    return COCO_NAMES if count == len(COCO_NAMES) else tuple(map(str, range(count or 0)))
