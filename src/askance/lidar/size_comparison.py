"""How the objects of two datasets differ in size."""

from collections.abc import Iterable

from pydantic import BaseModel

from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.datasets.label_table import LabelTable
from askance.lidar.size_analysis import ONLY_PART, ClassSizes, counterparts
from askance.lidar.size_density import smoothed_phi


class ClassComparison(BaseModel, frozen=True):
    other_class: str
    sizes: ClassSizes
    other_sizes: ClassSizes
    #: The other dataset's mean sides, as multiples of the first's.
    length_width_height_ratios: tuple[float, float, float]
    #: The Jensen-Shannon distance between the smoothed densities of size, as in `distribution:φ`.
    phi: float

    @classmethod
    def of(cls, objects: Objects, others: Objects) -> "ClassComparison":
        return cls(
            other_class=str(others.labels[0]),
            sizes=ClassSizes.of(objects),
            other_sizes=ClassSizes.of(others),
            length_width_height_ratios=(
                others.boxes[:, 3:6].mean(0) / objects.boxes[:, 3:6].mean(0)
            ).tolist(),
            phi=smoothed_phi(objects.sizes_m, others.sizes_m),
        )


class SizeComparison(BaseModel, frozen=True):
    split: str | None
    frames: int
    other_split: str | None
    other_frames: int
    #: By the first dataset's names, the classes that both have.
    classes: dict[str, ClassComparison]
    notes: list[str]


def compare_sizes(
    dataset: Dataset,
    other: Dataset,
    classes: Iterable[str] | None = None,
    *,
    check: bool = True,
    progress: bool = False,
) -> SizeComparison:
    """The sizes of `classes`, by default of every class, beside those of the same classes in `other`.

    `check` first refuses labels that do not fit their scans.
    """
    for each in (dataset, other) if check else ():
        check_labels(each)
    ours, theirs = (LabelTable.of_labels(each, progress) for each in (dataset, other))
    names = ours.classes(classes, [*dataset.usual_classes, *ours.class_names])
    pairs = counterparts(names, theirs.class_names, other.root)
    unmatched = {
        "first": [name for name in names if name not in pairs],
        "second": [name for name in theirs.class_names if classes is None and name not in pairs.values()],
    }
    return SizeComparison(
        split=dataset.split,
        frames=len(dataset),
        other_split=other.split,
        other_frames=len(other),
        classes={
            name: ClassComparison.of(
                ours.objects[ours.objects.labels == name], theirs.objects[theirs.objects.labels == match]
            )
            for name, match in pairs.items()
        },
        notes=[
            *(
                f"Without a counterpart, in the {which} dataset: {', '.join(only)}."
                for which, only in unmatched.items()
                if only
            ),
            ONLY_PART,
        ],
    )
