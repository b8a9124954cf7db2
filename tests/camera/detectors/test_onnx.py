import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from askance import camera
from askance.errors import InputError

# In YOLOv8's layout: eight anchors on one box, with one class.
OUTPUT = np.tile(np.float32([[[16], [16], [8], [8], [0.75]]]), 8)


def value(name, shape=OUTPUT.shape):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def write_model(folder, location, where="initializer"):
    """A model that always gives `OUTPUT`, which it keeps in the file `location`."""
    tensor = numpy_helper.from_array(OUTPUT, "stored")
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    (folder / location).write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    branch = helper.make_graph(
        [helper.make_node("Identity", ["stored"], ["x"])], "b", [], [value("x")], [tensor]
    )
    yes = helper.make_node("Constant", [], ["yes"], value=numpy_helper.from_array(np.array(True)))
    nodes = {
        "initializer": [helper.make_node("Identity", ["stored"], ["output"])],
        "attribute": [helper.make_node("Constant", [], ["output"], value=tensor)],
        "subgraph": [
            yes,
            helper.make_node("If", ["yes"], ["output"], then_branch=branch, else_branch=branch),
        ],
    }[where]
    initializers = [tensor] if where == "initializer" else []
    graph = helper.make_graph(
        nodes, "toy", [value("images", [1, 3, 32, 32])], [value("output")], initializers
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (folder / "toy.onnx").write_bytes(model.SerializeToString())
    return folder / "toy.onnx"


@pytest.mark.parametrize(
    ("where", "location"),
    [("initializer", "w" * 200), ("attribute", "weights.bin"), ("subgraph", "data/größen.bin")],
    ids=["long name", "attribute", "subgraph"],
)
def test_external_weights_count_among_the_models_files_and_in_its_hash(tmp_path, where, location):
    before = camera.load_detector(path := write_model(tmp_path, location, where))
    assert before.files == (path, tmp_path / location)
    (OUTPUT / 2).tofile(tmp_path / location)
    assert camera.load_detector(path).weights_sha256 != before.weights_sha256


def test_external_weights_outside_the_models_folder_are_refused(tmp_path):
    (tmp_path / "model").mkdir()
    for location in ("../weights.bin", str(tmp_path / "weights.bin")):
        with pytest.raises(InputError, match="leaves"):
            camera.load_detector(write_model(tmp_path / "model", location))


def test_linked_weights_must_lie_beside_the_model_or_its_target(tmp_path):
    path, weights = write_model(tmp_path / "snapshot", "weights.bin"), tmp_path / "snapshot/weights.bin"
    (tmp_path / "blobs").mkdir()
    weights.symlink_to(weights.rename(tmp_path / "blobs/1"))
    with pytest.raises(InputError, match="leaves"):
        camera.load_detector(path)
    path.symlink_to(path.rename(tmp_path / "blobs/2"))
    assert camera.load_detector(path).files == (path, weights)


def test_metadata_that_looks_like_external_data_is_none(tmp_path):
    model = onnx.load(path := write_model(tmp_path, "weights.bin"))
    helper.set_model_props(model, {"location": "Munich"})
    onnx.save(model, path)
    assert camera.load_detector(path).files == (path,)


def test_a_worker_keeps_to_its_share_of_the_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    session = camera.load_detector(write_model(tmp_path, "weights.bin"))._session
    assert session.get_session_options().intra_op_num_threads == 3
