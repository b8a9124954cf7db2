import os
import pickle
from collections import OrderedDict
from pathlib import PosixPath

import numpy as np
import pytest

from askance.errors import InputError
from askance.io.pickles import read_pickle

ARRAYS = [
    np.arange(6, dtype=np.float32).reshape(2, 3),
    np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    np.arange(4, dtype=">i4"),
    np.array(["Car", "Pedestrian"]),
    np.array(["Car", None], dtype=object),
    np.array([True, False]),
    np.empty((0, 7)),
    np.array([], dtype=str),
    np.array(2.5),
]


@pytest.fixture
def read(tmp_path):
    def read_bytes(content):
        (tmp_path / "infos.pkl").write_bytes(content)
        return read_pickle(tmp_path / "infos.pkl")

    return read_bytes


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_and_arrays_come_back(read, protocol):
    scalars = [np.float32(1.5), np.int64(-3), np.str_("Car"), np.str_(""), np.bool_(True)]
    record = OrderedDict(arrays=tuple(ARRAYS), scalars=scalars, path=PosixPath("/a/b.bin"), tags={1, 2})
    [found] = read(pickle.dumps([record], protocol))
    for array, original in zip(found["arrays"], ARRAYS, strict=True):
        assert type(array) is np.ndarray
        assert array.dtype == original.dtype.newbyteorder("=")
        assert array.flags.writeable
        np.testing.assert_array_equal(array, original)
    assert [(type(value), value) for value in found["scalars"]] == [(type(value), value) for value in scalars]
    assert (found["path"], found["tags"]) == ("/a/b.bin", {1, 2})


def test_files_from_numpy_1_load(read):
    content = pickle.dumps(ARRAYS[0], 2).replace(b"numpy._core", b"numpy.core")
    np.testing.assert_array_equal(read(content), ARRAYS[0])


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("hide", [lambda value: {"name": value}, lambda value: np.array([value], object)])
def test_a_named_function_is_refused_and_never_runs(read, tmp_path, protocol, hide):
    with pytest.raises(InputError, match=r"names \w+\.mkdir"):
        read(pickle.dumps(hide(Calls(os.mkdir, str(tmp_path / "made"))), protocol))
    assert not (tmp_path / "made").exists()


def test_arrays_within_arrays_come_back(read):
    ragged = np.array([np.ones(1), np.ones(2)], object)
    assert [row.tolist() for row in read(pickle.dumps(ragged))] == [[1], [1, 1]]


def test_a_value_that_contains_itself_is_refused(read):
    looped = []
    looped.append(looped)
    with pytest.raises(InputError, match="not a pickle of plain data"):
        read(pickle.dumps(looped))


def test_damaged_files_give_only_input_errors(read):
    whole, random, refused = pickle.dumps({"a": ARRAYS, "b": np.float64(2)}, 4), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        try:
            read(bytes(damaged[: random.integers(len(whole) // 2, 2 * len(whole))]))
        except InputError:
            refused += 1
    assert refused > 100
