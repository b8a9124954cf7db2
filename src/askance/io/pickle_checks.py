"""Measuring a pickle before it is loaded.

Python's unpickler allocates whatever a length claims, and a few bytes of shared values can stand for
terabytes, which it would hash or copy. So the opcodes are walked first, with sizes in place of the values.
"""

import pickle
import pickletools

import numpy as np

from askance.arrays import Array, Ints
from askance.kernels.jit import kernel

# With their shared values written out, pickles of NumPy scalars grow about sevenfold, and others less.
_MAX_GROWTH, _SPARE_BYTES, _MAX_DEPTH = 32, 16_000_000, 100
_DAMAGED, _LOOPED, _OUTSIZED = -1, -2, -3
_FAULTS = {
    _DAMAGED: "it is cut short or damaged",
    _LOOPED: "a value in it contains itself",
    _OUTSIZED: f"its values repeat past {_MAX_GROWTH} times its size, or nest past {_MAX_DEPTH} levels",
}

_UNKNOWN, _MAKE, _FILL, _MARK, _PUT, _GET, _FRAME, _SKIP, _STOP = range(9)
_ROLES = {
    _UNKNOWN: "DUP POP POP_MARK NEXT_BUFFER READONLY_BUFFER",
    _FILL: "APPEND APPENDS SETITEM SETITEMS ADDITEMS BUILD",
    _MARK: "MARK",
    _PUT: "PUT BINPUT LONG_BINPUT MEMOIZE",
    _GET: "GET BINGET LONG_BINGET",
    _FRAME: "FRAME",
    _SKIP: "PROTO",
    _STOP: "STOP",
}
_TO_MARK = -1
_NAMING = tuple(pickle.GLOBAL + pickle.INST)
# The bytes of a length, for pickletools' codes -2 to -5.
_LENGTH_BYTES = (1, 4, 4, 8)


def _opcodes() -> Ints:
    """By opcode: its role, its argument's bytes (or pickletools' code), and the values that it takes."""
    table = np.zeros((256, 3), np.int64)
    for opcode in pickletools.opcodes:
        role = next((role for role, names in _ROLES.items() if opcode.name in names.split()), _MAKE)
        marked = pickletools.markobject in opcode.stack_before
        taken = _TO_MARK if marked else len(opcode.stack_before) - (role == _FILL)
        table[ord(opcode.code)] = role, opcode.arg.n if opcode.arg else 0, taken
    return table


_OPCODES = _opcodes()


@kernel
def _argument(data: Array, at: int, size: int) -> tuple[int, int]:
    """The number after the opcode `at`, at most the file's length, and where the next opcode is."""
    number, lines = 0, 2 if data[at] in _NAMING else 1
    at += 1
    if size == pickletools.UP_TO_NEWLINE:
        # Protocol 0 spells numbers in decimal, and a name takes two lines.
        while lines and at < len(data):
            number = min(number * 10 + data[at] - 48, len(data)) if 48 <= data[at] <= 57 else number
            lines -= data[at] == 10
            at += 1
        return number, at
    width = size if size >= 0 else _LENGTH_BYTES[-2 - size]
    for place in range(min(at + width, len(data)) - 1, at - 1, -1):
        number = min(number * 256 + data[place], len(data))
    return number, at + width + (number if size < 0 else 0)


@kernel
def _walk(data: Array, at: int, opcodes: Ints) -> int:
    # A value on the stack is its bytes written out, its depth, and its slot in the memo or -1.
    # One in the memo has, in place of the slot, its place on the stack, or -1 once it has been shared.
    stack, memo, marks = [(0, 0, 0)][:0], [(0, 0, 0)][:0], [0]
    room, frame_end = _MAX_GROWTH * len(data) + _SPARE_BYTES, 0
    while at < len(data):
        start, role, size, taken = at, opcodes[data[at], 0], opcodes[data[at], 1], opcodes[data[at], 2]
        number, at = _argument(data, at, size)
        if role == _UNKNOWN or at > len(data) or start < frame_end < at:
            return _DAMAGED
        if role == _STOP:
            return at
        if role == _FRAME:
            if start < frame_end or at + number > len(data):
                return _DAMAGED
            frame_end = at + number
        elif role == _MARK:
            marks.append(len(stack))
        elif role == _PUT:
            slot = number if size else len(memo)
            if not stack or stack[-1][2] >= 0 or slot > len(memo):
                return _DAMAGED
            if slot == len(memo):
                memo.append((0, 0, 0))
            weight, depth, _ = stack[-1]
            stack[-1], memo[slot] = (weight, depth, slot), (weight, depth, len(stack) - 1)
        elif role == _GET:
            if number >= len(memo):
                return _DAMAGED
            weight, depth, _ = memo[number]
            memo[number], room = (weight, depth, -1), room - weight
            if room < 0:
                return _OUTSIZED
            stack.append((weight, depth, number))
        elif role != _SKIP:
            first = marks.pop() if taken == _TO_MARK else len(stack) - taken
            if not marks or first < (role == _FILL):
                return _DAMAGED
            weight, depth, slot = at - start, 1, -1
            while len(stack) > first:
                part = stack.pop()
                weight, depth = weight + part[0], max(depth, part[1] + 1)
            if role == _FILL:
                part = stack.pop()
                weight, depth, slot = weight + part[0], max(depth, part[1]), part[2]
            if slot >= 0:
                if memo[slot][2] != len(stack):
                    return _LOOPED
                memo[slot] = weight, depth, len(stack)
            if depth > _MAX_DEPTH:
                return _OUTSIZED
            stack.append((weight, depth, slot))
    return _DAMAGED


def checked_end(data: bytes, start: int = 0) -> int:
    """Where the pickle at `start` ends. Raises UnpicklingError if it is unsound, or could be costly."""
    end = _walk(np.frombuffer(data, np.uint8), start, _OPCODES)
    if end < 0:
        raise pickle.UnpicklingError(_FAULTS[end])
    return end
