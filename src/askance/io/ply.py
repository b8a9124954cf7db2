"""The vertices of PLY files, text or binary."""

from typing import BinaryIO

import numpy as np

from askance.arrays import Array
from askance.io.clouds import CloudFile, body_bytes, header_bytes, read_header, read_records

_CODES = ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")
_C_NAMES = ("char", "uchar", "short", "ushort", "int", "uint", "float", "double")
# PLY names each type as C does, or as NumPy does.
_TYPES = dict(zip(_C_NAMES, _CODES, strict=True)) | {np.dtype(code).name: code for code in _CODES}
_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}


def parse_ply(stream: BinaryIO) -> CloudFile:
    lines = read_header(stream, "end_header")
    elements = [number for number, cells in enumerate(lines) if cells[0] in ("element", "end_header")]
    if lines[0] != ["ply"] or lines[elements[0]][1:2] != ["vertex"]:
        raise ValueError("it must begin with 'ply', and its first element must be 'vertex'")
    form = {cells[0]: cells for cells in lines}["format"][1]
    properties = [cells for cells in lines[elements[0] : elements[1]] if cells[0] == "property"]
    layout = np.dtype([(cells[2], _ORDERS[form] + _TYPES[cells[1]]) for cells in properties])

    def encode(records: Array) -> bytes:
        # Faces would refer to rows that have moved, so only the vertices are kept.
        header = [*lines[: elements[0]], ["element", "vertex", str(len(records))], *properties]
        return header_bytes([*header, ["end_header"]]) + body_bytes(records, form == "ascii")

    return CloudFile(read_records(stream, layout, int(lines[elements[0]][2]), form == "ascii"), encode)
