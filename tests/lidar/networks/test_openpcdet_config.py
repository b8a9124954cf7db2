import shutil

import numpy as np
import pytest
import yaml

from askance.errors import InputError
from askance.lidar.detectors.network import NetworkDetector
from askance.lidar.networks import build_network, load_network, stock_settings
from askance.lidar.networks.checkpoints.openpcdet_config import read_openpcdet_config
from askance.models.devices import Runtime


@pytest.fixture
def configs(real_data, tmp_path):
    return shutil.copytree(
        real_data / "openpcdet/cfgs", tmp_path / "tools/cfgs", copy_function=shutil.copyfile
    )


@pytest.fixture
def changed(configs, tmp_path):
    """Read a stock file with each (old, new) text replaced."""

    def read(name, *changes):
        text = (configs / f"kitti_models/{name}.yaml").read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "tools/mine.yaml").write_bytes(text.encode())
        return read_openpcdet_config(tmp_path / "tools/mine.yaml")

    return read


def test_windows_text_and_a_base_beside_the_file_change_nothing(changed, configs, tmp_path):
    assert changed("second", ("\n", "\r\n"), ("CLASS_NAMES", "\ufeffCLASS_NAMES")) == stock_settings("second")
    for name in ("kitti_models/second.yaml", "dataset_configs/kitti_dataset.yaml"):
        shutil.copy(configs / name, tmp_path)
    assert read_openpcdet_config(tmp_path / "second.yaml") == stock_settings("second")


def test_a_checkpoint_in_its_runs_folder_takes_that_runs_settings(real_data, configs, tmp_path):
    run = tmp_path / "output/kitti_models/second/default"
    (run / "ckpt").mkdir(parents=True)
    weights = shutil.copyfile(real_data / "openpcdet/second.pth", run / "ckpt/checkpoint_epoch_80.pth")
    text = (configs / "kitti_models/second.yaml").read_text()
    (run / "second.yaml").write_text(text.replace("[[3.9, 1.6, 1.56]]", "[[4.7, 2.1, 1.7]]"))
    assert load_network(weights).settings.anchors[0].sizes_m == ((4.7, 2.1, 1.7),)
    (run / "second.yaml").rename(run / "another_model.yaml")
    assert load_network(weights).settings == stock_settings("second")


def test_a_waymo_second_has_its_own_fields_range_and_tanh(changed):
    fields = ["x", "y", "z", "intensity", "elongation"]
    data = f"""kitti_dataset.yaml
    DATASET: WaymoDataset
    FOV_POINTS_ONLY: False
    POINT_CLOUD_RANGE: [-4, -4, -2, 4, 4, 2]
    POINT_FEATURE_ENCODING: {{used_feature_list: {fields}, src_feature_list: {fields}}}"""
    settings = changed("second", ("kitti_dataset.yaml", data), ("'Car'", "'Vehicle'"), ("[5, 5]", "[1, 1]"))
    assert (settings.tanh_fields, settings.head_shape) == (("intensity",), (20, 20))
    detector = NetworkDetector(build_network(settings), "waymo", Runtime.resolve("cpu"))
    card = detector.card
    assert (card.bounds_m, card.sweeps, card.drops_no_label_zones) == ((-4, -4, -2, 4, 4, 2), None, True)
    assert (card.classes[0], list(card.fields), card.intensity_max, card.crops_to_view) == (
        "Vehicle",
        fields,
        1,
        False,
    )
    assert card.intensity_open_ended
    assert len(detector([np.random.default_rng(0).normal(size=(99, 5))])) == 1


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("second", "SECONDNet", "PVRCNN", "MODEL.NAME is PVRCNN, which is not supported"),
        ("second", "VoxelBackBone8x", "VoxelResBackBone8x", "BACKBONE_3D.NAME is VoxelResBackBone8x"),
        ("second", "AnchorHeadSingle", "AnchorHeadMulti", "DENSE_HEAD.NAME is AnchorHeadMulti"),
        ("second", "MULTI_CLASSES_NMS: False", "MULTI_CLASSES_NMS: True", "MULTI_CLASSES_NMS is True"),
        ("second", "nms_gpu", "nms_normal_gpu", "NMS_TYPE is 'nms_normal_gpu"),
        ("second", "ResidualCoder", "PreviousResidualDecoder", "BOX_CODER is 'Previous"),
        ("second", "NUM_DIR_BINS: 2", "NUM_DIR_BINS: '2'", "is '2', which is not supported .only 2"),
        ("second", "DIR_LIMIT_OFFSET: 0.0", "DIR_LIMIT_OFFSET: 0.5", "DIR_LIMIT_OFFSET is 0.5"),
        ("second", "UPSAMPLE_STRIDES: [1, 2]", "UPSAMPLE_STRIDES: [0.5, 1]", "UPSAMPLE_STRIDES is"),
        ("second", "UPSAMPLE_STRIDES: [1, 2]", "UPSAMPLE_STRIDES: [1, 4]", "same whole stride"),
        ("second", "stride': 8", "stride': 4", "feature_map_stride must be 8"),
        ("second", "['Car', 'Pedestrian',", "['Pedestrian', 'Car',", "in their order"),
        ("second", "NMS_THRESH: 0.01", "", "NMS_THRESH is missing"),
        ("second", "kitti_dataset.yaml", "lost.yaml", "no such YAML file"),
        ("second", "cfgs/dataset_configs/kitti_dataset.yaml", "mine.yaml", "leads in a loop"),
        ("pointpillar", "WITH_DISTANCE: False", "WITH_DISTANCE: True", "VFE.WITH_DISTANCE is True"),
        ("pointpillar", "shuffle_points", "sample_points", "NAME is sample_points"),
        ("pointpillar", "69.12", "69", "multiple of 8"),
        ("pointpillar", "[0.16, 0.16, 4]", "[0.001, 0.001, 4]", "past the limit"),
        ("PartA2", "PART_FC: []", "PART_FC: [128]", "POINT_HEAD.PART_FC is"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(changed, name, old, new, cause):
    with pytest.raises(InputError, match=cause):
        changed(name, (old, new))


def test_bases_that_multiply_are_refused(tmp_path):
    for level in range(12):
        branches = (
            {key: {"_BASE_CONFIG_": f"{level + 1}.yaml"} for key in "abcdefgh"} if level < 11 else {"a": 1}
        )
        (tmp_path / f"{level}.yaml").write_text(yaml.safe_dump(branches))
    with pytest.raises(InputError, match="base files is past the limit"):
        read_openpcdet_config(tmp_path / "0.yaml")


def places(value):
    for key in (
        list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", ["pointpillar", "PartA2"])
def test_any_value_in_any_place_gives_only_input_errors(configs, tmp_path, name):
    content = yaml.safe_load((configs / f"kitti_models/{name}.yaml").read_text())
    base = yaml.safe_load((configs / "dataset_configs/kitti_dataset.yaml").read_text())
    content["DATA_CONFIG"] = base | content["DATA_CONFIG"]
    del content["OPTIMIZATION"], content["DATA_CONFIG"]["DATA_AUGMENTOR"]
    oddities = [None, 0, -1, 10**30, float("nan"), 1e308, "", "a\0.yaml", [], [[]], {}, {"a": [1]}, True]
    random, refused = np.random.default_rng(0), 0
    for holder, key in list(places(content)):
        original, holder[key] = holder[key], oddities[random.integers(len(oddities))]
        (tmp_path / "tools/odd.yaml").write_text(
            yaml.dump(content, Dumper=getattr(yaml, "CDumper", yaml.Dumper))
        )
        holder[key] = original
        try:
            read_openpcdet_config(tmp_path / "tools/odd.yaml")
        except InputError:
            refused += 1
    assert refused > 80


def test_sweeps_and_the_no_label_zone_flag_are_read(changed):
    data = """kitti_dataset.yaml
    DATASET: WaymoDataset
    MAX_SWEEPS: 5
    DISABLE_NLZ_FLAG_ON_POINTS: True"""
    settings = changed("second", ("kitti_dataset.yaml", data))
    assert (settings.sweeps, settings.drops_no_label_zones) == (5, False)
