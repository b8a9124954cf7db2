"""Reads OpenPCDet's YAML files as settings. Each option that affects the boxes is applied or refused."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from askance.errors import InputError
from askance.io.documents import validated
from askance.io.yaml_files import read_yaml
from askance.lidar.networks.settings import AnchorSettings, PartA2Settings, PillarSettings, SecondSettings
from askance.limits import check_limit

MAX_CONFIG_FILES = 16
_BASE = "_BASE_CONFIG_"
_USE_COMMAND = "run such a model in its own environment, as cmd:COMMAND"
_REQUIRED: Any = object()
_INTENSITY_MAX = {"KittiDataset": 1, "PandasetDataset": 1, "NuScenesDataset": 255, "LyftDataset": 255}


def _find_base(name: object, path: Path) -> Path:
    """OpenPCDet reads bases from its `tools` folder: above the file, beside `output`, or the current one."""
    above = [*path.resolve().parents, Path.cwd()]
    folders = [*above, *(folder / "tools" for folder in above)]
    if isinstance(name, str) and name.lower().endswith((".yaml", ".yml")) and len(name) < 250:
        for candidate in (*(folder / name for folder in folders), folders[0] / Path(name).name):
            if candidate.is_file():
                return candidate
    raise InputError(
        f"{path}: {_BASE} names {name!r}, and no such YAML file is beside it or in a folder above"
    )


def _merge(into: dict[Any, Any], new: dict[Any, Any], chain: list[Path], opened: list[Path]) -> None:
    """Merge `new` and its bases into `into`. `chain` has the files that led here, `opened` all bases."""
    if _BASE in new:
        base = _find_base(new[_BASE], chain[-1]).resolve()
        if base in chain:
            raise InputError(f"{chain[0]}: {_BASE} leads in a loop, back to {base}")
        opened.append(base)
        check_limit(len(opened), MAX_CONFIG_FILES, "base files", chain[0])
        inherited: dict[Any, Any] = {}
        _merge(inherited, read_yaml(base), [*chain, base], opened)
        into.update(inherited)
    for key, value in new.items():
        if isinstance(value, dict):
            if not isinstance(into.get(key), dict):
                into[key] = {}
            _merge(into[key], value, chain, opened)
        else:
            into[key] = value


class _Section:
    """A mapping in the file, with its dotted name for error messages."""

    def __init__(self, content: object, name: str, path: Path) -> None:
        if not isinstance(content, dict):
            raise InputError(f"{path}: {name.rstrip('.')} must be a mapping of settings")
        self.content, self.name, self.path = content, name, path

    def fault(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.path}: {self.name}{key} {problem}")

    def value(self, key: str, default: Any = _REQUIRED) -> Any:
        found = self.content.get(key)
        if found is None and default is _REQUIRED:
            raise self.fault(key, "is missing")
        return default if found is None else found

    def items(self, key: str, default: Any = _REQUIRED) -> list[Any]:
        found = self.value(key, default)
        if not isinstance(found, list):
            raise self.fault(key, "must be a list")
        return found

    def section(self, key: str, default: Any = _REQUIRED) -> "_Section":
        return _Section(self.value(key, default), f"{self.name}{key}.", self.path)

    def sections(self, key: str) -> list["_Section"]:
        return [_Section(item, f"{self.name}{key}.{n}.", self.path) for n, item in enumerate(self.items(key))]

    def choice(self, key: str, *supported: object) -> Any:
        found = self.value(key)
        if found not in supported:
            choices = " or ".join(map(str, supported))
            raise self.fault(key, f"is {found}, which is not supported (only {choices}); {_USE_COMMAND}")
        return found

    def only(self, **supported: object) -> "_Section":
        """Refuse each of these options if it has another value. An option given as None must be unset."""
        for key, allowed in supported.items():
            if self.value(key, allowed) != allowed:
                only = "" if allowed is None else f" (only {allowed!r})"
                raise self.fault(key, f"is {self.value(key)!r}, which is not supported{only}; {_USE_COMMAND}")
        return self

    def part(self, key: str, name: str) -> "_Section":
        section = self.section(key)
        section.choice("NAME", name)
        return section


def _input(data: _Section) -> dict[str, Any]:
    data.only(SHIFT_COOR=None).section("SEQUENCE_CONFIG", {}).only(ENABLED=False)
    encoding = data.section("POINT_FEATURE_ENCODING")
    encoding.only(encoding_type="absolute_coordinates_encoding", filter_sweeps=False)
    fields, dataset = encoding.items("used_feature_list"), str(data.value("DATASET", ""))
    tanh_fields = []
    if dataset == "WaymoDataset":
        columns = data.items("POINTS_TANH_DIM", [3])
        tanh_fields = [name for n, name in enumerate(encoding.items("src_feature_list")) if n in columns]
    return {
        "fields": ["time_lag" if name == "timestamp" else name for name in fields],
        "tanh_fields": [name for name in tanh_fields if name in fields],
        "bounds_m": data.value("POINT_CLOUD_RANGE"),
        "intensity_max": _INTENSITY_MAX.get(dataset),
        "crops_to_view": data.value("FOV_POINTS_ONLY", False),
        "drops_no_label_zones": dataset == "WaymoDataset"
        and not data.value("DISABLE_NLZ_FLAG_ON_POINTS", False),
        "sweeps": data.value("MAX_SWEEPS", None),
        "voxels": _voxels(data),
    }


def _voxels(data: _Section) -> dict[str, Any]:
    voxelise = "transform_points_to_voxels"
    known = voxelise, "mask_points_and_boxes_outside_range", "shuffle_points"
    steps = {step.choice("NAME", *known): step for step in data.sections("DATA_PROCESSOR")}
    if voxelise not in steps:
        raise data.fault("DATA_PROCESSOR", f"has no step {voxelise}")
    step = steps[voxelise].only(DOUBLE_FLIP=False)
    caps = step.section("MAX_NUMBER_OF_VOXELS")
    return {
        "size_m": step.value("VOXEL_SIZE"),
        "max_points": step.value("MAX_POINTS_PER_VOXEL"),
        "max_voxels_training": caps.value("train"),
        "max_voxels": caps.value("test"),
    }


def _stages(backbone: _Section) -> list[dict[str, Any]]:
    backbone.only(USE_CONV_FOR_NO_STRIDE=False)
    keys = {
        "layers": "LAYER_NUMS",
        "stride": "LAYER_STRIDES",
        "width": "NUM_FILTERS",
        "up_stride": "UPSAMPLE_STRIDES",
        "up_width": "NUM_UPSAMPLE_FILTERS",
    }
    for key in keys.values():
        values = backbone.items(key)
        if len(values) != len(backbone.items("LAYER_NUMS")) or any(type(item) is not int for item in values):
            raise backbone.fault(key, f"is {values}; only one whole number for each stage is supported")
    return [
        dict(zip(keys, row, strict=True)) for row in zip(*map(backbone.items, keys.values()), strict=True)
    ]


def _anchors(head: _Section, classes: list[Any]) -> list[dict[str, Any]]:
    head.only(CLASS_AGNOSTIC=False, USE_MULTIHEAD=False, NUM_DIR_BINS=2, DIR_LIMIT_OFFSET=0)
    head.choice("USE_DIRECTION_CLASSIFIER", True)
    head.section("TARGET_ASSIGNER_CONFIG", {}).only(BOX_CODER="ResidualCoder", BOX_CODER_CONFIG=None)
    kinds = head.sections("ANCHOR_GENERATOR_CONFIG")
    if [kind.value("class_name") for kind in kinds] != classes:
        raise head.fault("ANCHOR_GENERATOR_CONFIG", "must list the classes of CLASS_NAMES, in their order")
    for kind in kinds:
        if len(kind.items("anchor_bottom_heights")) != 1:
            raise kind.fault("anchor_bottom_heights", "must hold one height; more are not supported")
    return [
        {
            "sizes_m": kind.value("anchor_sizes"),
            "yaws": kind.value("anchor_rotations"),
            "bottom_m": kind.items("anchor_bottom_heights")[0],
            "matched_iou": kind.value("matched_threshold"),
            "unmatched_iou": kind.value("unmatched_threshold"),
            "centred": kind.value("align_center", False),
        }
        for kind in kinds
    ]


def _suppression(nms: _Section, min_score: object = 0) -> dict[str, Any]:
    nms.only(MULTI_CLASSES_NMS=False, NMS_TYPE="nms_gpu")
    return {
        "min_score": min_score,
        "most_before": nms.value("NMS_PRE_MAXSIZE"),
        "iou": nms.value("NMS_THRESH"),
        "most_after": nms.value("NMS_POST_MAXSIZE"),
    }


def _pillars(model: _Section) -> dict[str, Any]:
    model.only(BACKBONE_3D=None, POINT_HEAD=None, ROI_HEAD=None).part("MAP_TO_BEV", "PointPillarScatter")
    encoder = model.part("VFE", "PillarVFE").only(WITH_DISTANCE=False, USE_ABSLOTE_XYZ=True, USE_NORM=True)
    return {"pillar_widths": encoder.value("NUM_FILTERS")}


def _check_sparse_backbone(model: _Section, name: str) -> None:
    model.part("VFE", "MeanVFE")
    model.part("BACKBONE_3D", name).only(last_pad=0, RETURN_ENCODED_TENSOR=True)
    model.part("MAP_TO_BEV", "HeightCompression")


def _second(model: _Section) -> dict[str, Any]:
    _check_sparse_backbone(model.only(POINT_HEAD=None, ROI_HEAD=None), "VoxelBackBone8x")
    return {}


def _part_a2(model: _Section) -> dict[str, Any]:
    _check_sparse_backbone(model, "UNetV2")
    points = model.part("POINT_HEAD", "PointIntraPartOffsetHead").only(
        CLS_FC=[], PART_FC=[], CLASS_AGNOSTIC=True
    )
    points.section("TARGET_CONFIG", {}).only(BOX_CODER=None)
    head = model.part("ROI_HEAD", "PartA2FCHead").only(CLASS_AGNOSTIC=True, DISABLE_PART=False)
    head.section("TARGET_CONFIG", {}).only(BOX_CODER="ResidualCoder", BOX_CODER_CONFIG=None)
    pool, nms = head.section("ROI_AWARE_POOL"), head.section("NMS_CONFIG")
    for key in ("NUM_FEATURES", "MAX_POINTS_PER_VOXEL"):
        if not isinstance(pool.value(key), int):
            raise pool.fault(key, "must be a whole number")
    refinement = {
        "pool_size": pool.value("POOL_SIZE"),
        # OpenPCDet spends one slot on the count.
        "max_points_per_cell": pool.value("MAX_POINTS_PER_VOXEL") - 1,
        "foreground_threshold": head.value("SEG_MASK_SCORE_THRESH"),
        "branch_widths": (64, pool.value("NUM_FEATURES") // 2),
        "shared_widths": head.value("SHARED_FC"),
        "confidence_widths": head.value("CLS_FC"),
        "box_widths": head.value("REG_FC"),
        "dropout": head.value("DP_RATIO"),
        "training_proposals": _suppression(nms.section("TRAIN")),
        "proposals": _suppression(nms.section("TEST")),
    }
    return {"refinement": refinement}


_MODELS: dict[str, tuple[type[AnchorSettings], Callable[[_Section], dict[str, Any]]]] = {
    "PointPillar": (PillarSettings, _pillars),
    "SECONDNet": (SecondSettings, _second),
    "PartA2Net": (PartA2Settings, _part_a2),
}


def read_openpcdet_config(path: Path) -> AnchorSettings:
    merged: dict[Any, Any] = {}
    _merge(merged, read_yaml(path), [path.resolve()], [])
    root = _Section(merged, "", path)
    model, classes = root.section("MODEL").only(PFE=None), root.items("CLASS_NAMES")
    kind, read_own_part = _MODELS[model.choice("NAME", *_MODELS)]
    head = model.part("DENSE_HEAD", "AnchorHeadSingle")
    last = model.section("POST_PROCESSING").only(OUTPUT_RAW_SCORE=False)
    content = {
        **read_own_part(model),
        **_input(root.section("DATA_CONFIG")),
        "classes": classes,
        "stages": _stages(model.part("BACKBONE_2D", "BaseBEVBackbone")),
        "anchors": _anchors(head, classes),
        "direction_offset": head.value("DIR_OFFSET"),
        "suppression": _suppression(last.section("NMS_CONFIG"), last.value("SCORE_THRESH", 0)),
    }
    settings = validated(kind, content, path)
    for anchors in head.sections("ANCHOR_GENERATOR_CONFIG"):
        if anchors.value("feature_map_stride") != settings.head_stride:
            raise anchors.fault("feature_map_stride", f"must be {settings.head_stride}, as the backbone's is")
    return settings
