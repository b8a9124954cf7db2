"""Opening ONNX files in ONNX Runtime."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

from askance.errors import InputError
from askance.io.files import path_within

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_session(model: Path | bytes, threads: int, provider: Any = _CPU) -> Any:
    """An ONNX Runtime session on `threads` threads, where 0 is one for each core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would otherwise spin on the cores that decoding and the squeezers need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # By default, a failure on the GPU is announced on stdout, and the run goes on on the CPU.
    return onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=False)


def open_on_device(path: Path, device: str | None) -> tuple[Any, str]:
    """A session, and where it runs: "cpu" or "cuda". With no `device`, that is a GPU if one works."""
    has_gpu = _CUDA in onnxruntime.get_available_providers()
    kind, _, index = (device or ("cuda" if has_gpu else "cpu")).partition(":")
    if kind != "cpu" and not (kind == "cuda" and has_gpu):
        raise InputError(f"ONNX Runtime cannot use the device {device!r} here; a GPU needs onnxruntime-gpu")
    provider = _CPU if kind == "cpu" else (_CUDA, {"device_id": index or 0})
    # Workers are given their share of the cores in this variable, which ONNX Runtime does not read.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    try:
        session = open_session(path, int(threads) if threads.isdecimal() else 0, provider)
    except Exception as error:
        if device is None and kind == "cuda":
            return open_on_device(path, "cpu")
        raise InputError(f"{path} cannot be loaded as an ONNX model on {device or kind}: {error}") from error
    # Without CUDA's libraries, ONNX Runtime lists the GPU as available, and then makes a session on the CPU.
    runs_on = "cuda" if _CUDA in session.get_providers() else "cpu"
    if device is not None and runs_on != kind:
        raise InputError(
            f"ONNX Runtime could not start on {device}. Install the CUDA and cuDNN libraries that "
            "onnxruntime-gpu needs, or use --device cpu"
        )
    return session, runs_on


def read_model(path: Path) -> Any:
    """The file's `ModelProto`, without the weights that it keeps in other files."""
    import onnx  # It is slow to import, and Darknet models need only `open_session`.
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{path} cannot be loaded as an ONNX model: {error}") from error


def external_files(model: Any, path: Path) -> list[Path]:
    """The files in which the model at `path` keeps weights ("external data"). They are not read here."""
    import onnx
    from google.protobuf.message import Message

    def locations(message: Message) -> Iterator[str]:
        # Every field is visited, since subgraphs, functions, attributes and sparse tensors hold tensors too.
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL:
                yield from (
                    os.fsdecode(entry.value) for entry in message.external_data if entry.key == "location"
                )
            return
        for field, value in message.ListFields():
            if field.message_type is not None:
                for child in [value] if isinstance(value, Message) else value:
                    yield from locations(child)

    files = [path_within(path.parent, name, path) for name in sorted(set(locations(model)))]
    # In Hugging Face's cache, the model and its weights are both links into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    for file in files:
        if not any(map(Path(os.path.realpath(file)).is_relative_to, folders)):
            raise InputError(f"{path}: the link {file} leaves {path.parent}")
    return files
