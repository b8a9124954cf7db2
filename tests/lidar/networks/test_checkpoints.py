import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from askance.errors import InputError
from askance.lidar.detectors.network import load_network_detector
from askance.lidar.networks import build_network, load_network, save_network, stock_settings
from askance.lidar.networks.checkpoints.files import MAX_FILE_BYTES, read_weights
from askance.lidar.networks.network import Clouds
from tests.support.networks import OPENPCDET_ARCHITECTURES, clustered_cloud, small_network

SAMPLES = Path(__file__).parents[2] / "samples"
CLASS_WEIGHT = "dense_head.conv_cls.weight"


def assert_same_weights(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.fixture
def edited(tmp_path):
    """Save a small network, pass the checkpoint through `edit`, and load what comes of it."""

    def load(edit, architecture="pointpillars"):
        save_network(small_network(architecture), tmp_path / "model.pth")
        checkpoint = torch.load(tmp_path / "model.pth", weights_only=True)
        edit(checkpoint)
        torch.save(checkpoint, tmp_path / "model.pth")
        return load_network(tmp_path / "model.pth")

    return load


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("architecture", OPENPCDET_ARCHITECTURES)
def test_saved_networks_come_back_with_their_settings(tmp_path, architecture, suffix):
    network, path = small_network(architecture), tmp_path / f"model{suffix}"
    save_network(network, path)
    random_state = torch.get_rng_state()
    loaded = load_network(path)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert loaded.settings == network.settings
    assert all(weight.requires_grad for weight in loaded.parameters())
    assert_same_weights(loaded, network)


@pytest.mark.parametrize(
    ("name", "config"), [("pointpillar", "pointpillar"), ("second", "second"), ("parta2", "PartA2_pool6")]
)
def test_a_saved_pth_is_openpcdets_checkpoint_again(real_data, tmp_path, name, config):
    source = real_data / f"openpcdet/{name}.pth"
    network = load_network(source, real_data / f"openpcdet/cfgs/kitti_models/{config}.yaml")
    save_network(network, tmp_path / "again.pth", half=True)
    found, expected = (torch.load(path, weights_only=True) for path in (tmp_path / "again.pth", source))
    assert set(found) >= set(expected)
    torch.testing.assert_close(found["model_state"], dict(expected["model_state"]), rtol=0, atol=0)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "axes", [(0, 1, 2, 3, 4), (1, 2, 3, 4, 0), (1, 2, 3, 0, 4)], ids=["2", "1", "native"]
)
def test_each_spconv_layout_and_file_format_loads_and_is_saved_back(tmp_path, axes, zipped):
    network = build_network(stock_settings("second"))
    state = {
        name: value.permute(axes) if value.ndim == 5 else value
        for name, value in network.state_dict().items()
    }
    optimizer = {
        "state": {0: {"exp_avg": torch.ones(2)}},
        "param_groups": [{"lr": np.float64(1), "x": np.ones(2)}],
    }
    checkpoint = {"epoch": 80, "it": np.int64(9), "model_state": state, "optimizer_state": optimizer}
    torch.save(checkpoint, tmp_path / "zoo.pth", _use_new_zipfile_serialization=zipped)
    if not zipped:
        (tmp_path / "zoo.pth").write_bytes(
            (tmp_path / "zoo.pth").read_bytes().replace(b"numpy._core", b"numpy.core")
        )
    loaded = load_network(tmp_path / "zoo.pth")
    assert_same_weights(loaded, network)
    save_network(loaded, tmp_path / "tuned.pth")
    torch.testing.assert_close(torch.load(tmp_path / "tuned.pth", weights_only=True)["model_state"], state)


def test_a_parallel_prefix_and_absent_counters_do_not_matter(edited):
    def edit(checkpoint):
        state = checkpoint["model_state"].items()
        checkpoint["model_state"] = {
            f"module.{name}": value for name, value in state if value.is_floating_point()
        }

    assert_same_weights(edited(edit), small_network("pointpillars"))


@pytest.mark.filterwarnings("ignore:Validating sparse tensor")
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda state: state.pop(CLASS_WEIGHT), f"{CLASS_WEIGHT} is missing"),
        (
            lambda state: state.update({CLASS_WEIGHT: torch.ones(3)}),
            r"has shape \(3,\), not \(18, 28, 1, 1\)",
        ),
        (lambda state: state.update({"pfe.weight": torch.ones(3)}), "pfe.weight belongs to no layer"),
        (lambda state: state[CLASS_WEIGHT][0].fill_(torch.nan), "holds NaN"),
        (lambda state: state["vfe.pfn_layers.0.norm.running_var"].neg_(), "impossible"),
        (lambda state: state.update({CLASS_WEIGHT: state[CLASS_WEIGHT].long()}), "not a plain tensor"),
        (lambda state: state.update({CLASS_WEIGHT: state[CLASS_WEIGHT].to("meta")}), "not a plain tensor"),
        (lambda state: state.update({CLASS_WEIGHT: state[CLASS_WEIGHT].to_sparse()}), "not a plain tensor"),
        (lambda state: state.update({CLASS_WEIGHT: "text"}), "named tensors"),
    ],
)
def test_bad_tensors_are_refused_by_name(edited, edit, cause):
    with pytest.raises(InputError, match=cause):
        edited(lambda checkpoint: edit(checkpoint["model_state"]))


HUGE = [{"layers": 32, "stride": 1, "width": 2048, "up_stride": 1, "up_width": 2048}]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda document: document.update(format_version=2), "upgrade Askance"),
        (lambda document: document["settings"].update(architecture="os:getcwd"), "is not one of"),
        (lambda document: document["settings"].update(stages=HUGE), "parameters is past the limit"),
        (lambda document: document["settings"].update(bounds_m=[0, 0, -3, 6400, 6400, 1]), "past the limit"),
    ],
)
def test_newer_or_outsized_settings_are_refused(edited, edit, cause):
    def edit_document(checkpoint):
        document = json.loads(checkpoint["askance"])
        edit(document)
        checkpoint["askance"] = json.dumps(document)

    with pytest.raises(InputError, match=cause):
        edited(edit_document)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture(params=[True, False], ids=["zip", "old"])
def reread(request, tmp_path):
    """Save with PyTorch in each format, edit the bytes, and read the tensors."""
    zipped, path = request.param, tmp_path / "saved.pth"

    def read(content, edit=bytes):
        torch.save(content, path, _use_new_zipfile_serialization=zipped)
        path.write_bytes(edit(path.read_bytes()))
        return read_weights(path).tensors

    return read


def test_tensors_come_back_as_pytorch_saved_them(reread):
    base = torch.arange(24.0).view(2, 3, 4)
    state = torch.nn.BatchNorm1d(2).state_dict(keep_vars=True)
    state.update(whole=base, view=base[1:, ::2].transpose(0, 2), empty=torch.ones(0, 3))
    state.update(
        {str(kind): base.to(kind) for kind in (torch.half, torch.bfloat16, torch.double, torch.bool)}
    )
    extras = {"shape": base.shape, "device": base.device, "type": base.dtype, "best": np.float32(0.5)}
    torch.testing.assert_close(reread({"model_state": state, **extras}), dict(state), rtol=0, atol=0)


def test_a_named_function_is_refused_even_if_the_user_has_allowed_it(reread, tmp_path):
    users = [shutil.copyfile, np.dtype, np.float64(1).__reduce__()[0]]
    with torch.serialization.safe_globals(users):
        before = set(torch.serialization.get_safe_globals())
        assert list(reread({"model_state": {"weight": torch.ones(1)}, "rate": np.float64(1)})) == ["weight"]
        call = Calls(shutil.copyfile, __file__, str(tmp_path / "made"))
        with pytest.raises(InputError, match=r"names shutil\.copyfile, and Askance runs no code"):
            reread({"model_state": {"weight": torch.ones(1)}, "optimizer_state": call})
        assert set(torch.serialization.get_safe_globals()) == before
    assert not (tmp_path / "made").exists()


def test_the_command_line_refuses_a_checkpoint_that_names_a_function(real_data, run_cli, tmp_path):
    torch.save({"model_state": Calls(os.mkdir, str(tmp_path / "made"))}, model := tmp_path / "model.pth")
    run = run_cli("lidar", "detect", real_data / "kitti", "--model", model, "--out", tmp_path / "out")
    assert (run.status, "mkdir, and Askance runs no code" in run.err) == (2, True), run.err
    assert not (tmp_path / "made").exists()


def test_an_outsized_file_is_refused_unread(tmp_path):
    (path := tmp_path / "huge.pth").touch()
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="bytes is past the limit"):
        read_weights(path)


def test_a_tensor_cannot_claim_more_than_its_file_holds(reread):
    with pytest.raises(InputError, match="claim more values"):
        reread({"weight": torch.ones(1).expand(20_000, 20_000)})
    with pytest.raises(InputError, match="not a whole"):
        reread({"weight": torch.ones(1000)}, lambda data: data[:-1000])


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_damaged_pytorch_files_give_only_input_errors(reread):
    random, refused = np.random.default_rng(0), 0

    def damage(data):
        data = bytearray(data)
        data[random.integers(len(data))] = random.integers(256)
        return data

    for _ in range(150):
        try:
            reread({"model_state": {"a": torch.ones(2, 3), "b": torch.arange(3)}}, damage)
        except InputError:
            refused += 1
    assert refused > 40


def test_zip_bombs_and_flipped_bits_are_refused(tmp_path):
    torch.save({"weight": torch.ones(100_000)}, path := tmp_path / "whole.pth")
    with (
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(tmp_path / "bomb.pth", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    with pytest.raises(InputError, match="compressed archive"):
        read_weights(tmp_path / "bomb.pth")
    path.write_bytes(path.read_bytes().replace(b"\0\0\x80\x3f", b"\0\0\x81\x3f", 1))
    with pytest.raises(InputError, match="CRC"):
        read_weights(path)


@pytest.mark.parametrize("document", ["", "[" * 100_000, "9" * 5000, "[]", '{"format": 1}'], ids=range(5))
def test_odd_safetensors_metadata_is_refused(tmp_path, document):
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "odd", {"askance": document})
    with pytest.raises(InputError, match=r"settings are damaged|not an askance-lidar-network"):
        load_network(tmp_path / "odd")


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("pointpillars", {"bounds_m": (0, 0, -3, 128, 128, 1), "pillar_widths": (2048,)}),
        ("second", {"bounds_m": (0, 0, -3, 400, 400, 97)}),
        ("parta2", {"refinement": {"pool_size": 32}}),
        ("compact", {"cell_m": 0.1, "map_widths": (2048, 8, 8)}),
        ("compact", {"points_per_box": 1024, "point_width": 2048}),
    ],
)
def test_settings_cannot_ask_for_huge_outputs(architecture, changes):
    with pytest.raises(InputError, match="values, past the limit"):
        stock_settings(architecture).changed(**changes)


def test_weights_that_could_not_be_loaded_are_not_saved(tmp_path):
    network = small_network("pointpillars")
    network.state_dict()[CLASS_WEIGHT][0] = 1e6
    with pytest.raises(InputError, match="infinite"):
        save_network(network, tmp_path / "half.pth", half=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["pointpillar", "second"])
def test_stock_shapes_are_taken_for_the_stock_model_unless_trained_all_round(real_data, tmp_path, name):
    stock = load_network(real_data / f"openpcdet/{name}.pth")
    _, y0, z0, x1, y1, z1 = stock.settings.bounds_m
    network = build_network(stock.settings.changed(bounds_m=(-x1, y0, z0, x1, y1, z1)))
    network.load_state_dict(stock.state_dict())
    for layer in network.modules():
        layer.momentum = 1.0

    def trained_on(points):
        with torch.no_grad():
            network.encode(Clouds.of([np.random.default_rng(0).permutation(points)]))
        torch.save({"model_state": network.state_dict()}, tmp_path / "trained.pth")
        return tmp_path / "trained.pth"

    points = np.fromfile(min(real_data.glob("kitti-360deg/**/velodyne/*.bin")), np.float32).reshape(-1, 4)
    with pytest.raises(InputError, match="WEIGHTS@CONFIG: it was trained on points all round"):
        load_network(trained_on(points))
    near_and_sparse = points[(points[:, 0] > np.abs(points[:, 1])) & (points[:, 0] < 10)][::16]
    assert load_network(trained_on(near_and_sparse)).settings == stock.settings


def test_loading_does_not_import_pytorchs_compiler():
    code = (
        "import sys, pathlib, askance.lidar.networks as n; "
        "n.load_network(pathlib.Path(n.__file__).parent / 'weights/plain.safetensors'); "
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_another_kind_of_model_is_pointed_to_the_adapters(tmp_path):
    safetensors.torch.save_file({"fc.weight": torch.ones(2)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="cmd:COMMAND"):
        load_network(tmp_path / "other.safetensors")


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_damaged_files_give_only_input_errors(tmp_path, suffix):
    whole, random, refused = (SAMPLES / f"network-v1{suffix}").read_bytes(), np.random.default_rng(0), 0
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole) // 2)] = random.integers(256)
        (tmp_path / "damaged").write_bytes(damaged[: random.integers(4 * len(whole))])
        try:
            load_network(tmp_path / "damaged")
        except InputError:
            refused += 1
    assert refused > 30


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_version_1_files_still_give_their_boxes(suffix):
    [found] = load_network_detector(SAMPLES / f"network-v1{suffix}", device="cpu")([clustered_cloud(0)])
    assert found.boxes[0].tolist() == pytest.approx(
        [9.8137, 8.4781, -1.2801, 3.8068, 1.74, 1.2157, 4.9552], abs=1e-3
    )
