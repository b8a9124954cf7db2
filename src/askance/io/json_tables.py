"""JSON lists of flat records, read into Arrow columns a piece at a time."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json

from askance.arrays import Floats
from askance.errors import InputError
from askance.limits import check_limit

# Arrow refuses a document of over a megabyte.
_PIECE_BYTES = 500_000
_MAX_RECORD_BYTES = 400_000
_PIECES_AT_ONCE = 16
_BETWEEN_RECORDS = re.compile(rb"\}\s*(,)\s*\{")

RowFilter = Callable[[pa.Table], pa.Array]


def _pieces(path: Path) -> Iterator[bytes]:
    """Cut the file's list between records, into JSON documents of the form {"rows": [...]}."""
    with path.open("rb") as file:
        opening, rest = b'{"rows":', file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
        while len(body := file.read(_PIECE_BYTES)) == _PIECE_BYTES:
            ahead = b""
            while (cut := _BETWEEN_RECORDS.search(ahead)) is None and (more := file.read(4096)):
                ahead += more
                check_limit(len(ahead), _MAX_RECORD_BYTES, "bytes in one record", path)
            if cut is None:
                body += ahead
                break
            yield b"".join((opening, rest, body, ahead[: cut.start(1)], b"]}"))
            opening, rest = b'{"rows":[', ahead[cut.end(1) :]
        yield b"".join((opening, rest, body, b"}"))


def require_complete(table: pa.Table, source: object) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count:
            raise InputError(f"{source}: a record has no {name!r}")


def _parsed(text: bytes, columns: pa.StructType, keep: RowFilter | None, path: Path) -> pa.Table:
    try:
        document = pa.json.read_json(
            pa.BufferReader(text),
            pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pa.json.ParseOptions(
                explicit_schema=pa.schema({"rows": pa.list_(columns)}),
                newlines_in_values=True,
                unexpected_field_behavior="ignore",
            ),
        )
        table = pa.Table.from_struct_array(document["rows"].combine_chunks().flatten())
        require_complete(table, path)
        table = table if keep is None else table.filter(keep(table))
        table.validate(full=True)
    except pa.ArrowException as error:
        fault = str(error).replace("/rows/[]/", "").removesuffix(" in row 0")
        raise InputError(f"{path} is not a UTF-8 JSON list of the expected records: {fault}") from error
    return table


def read_json_table(path: Path, columns: dict[str, pa.DataType], keep: RowFilter | None = None) -> pa.Table:
    """The given columns, which every record must have. Rows that `keep` rejects are dropped early."""
    parts: list[pa.Table] = []
    pending: deque[Future[pa.Table]] = deque()
    pieces, threads = _pieces(path), min(pa.cpu_count(), 8)
    with ThreadPoolExecutor(threads) as executor:
        while text := b"\n".join(islice(pieces, _PIECES_AT_ONCE)):
            pending.append(executor.submit(_parsed, text, pa.struct(columns), keep, path))
            if len(pending) > threads:
                parts.append(pending.popleft().result())
        parts += [part.result() for part in pending]
    return pa.concat_tables(parts)


def vectors(table: pa.Table, name: str, width: int, source: object, *, finite: bool = True) -> Floats:
    """A column of lists of `width` numbers as (N, width). Unless `finite`, a null becomes NaN."""
    lists = table[name].combine_chunks()
    if (np.diff(np.asarray(lists.offsets)) != width).any():
        raise InputError(f"{source}: every {name!r} must hold {width} numbers")
    values = np.array(lists.flatten(), dtype=np.float64).reshape(-1, width)
    if finite and not np.isfinite(values).all():
        raise InputError(f"{source}: a {name!r} holds a value that is not a finite number")
    return values
