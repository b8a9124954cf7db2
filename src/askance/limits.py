"""Sizes past which input is refused. Each is far above real data."""

from askance.errors import InputError

MAX_POINTS_PER_SCAN = 20_000_000
MAX_BOXES_PER_FRAME = 20_000
MAX_IMAGE_PIXELS = 100_000_000
MAX_CONFIG_BYTES = 1_000_000
MAX_CONFIG_DEPTH = 32
MAX_CONFIG_VALUES = 100_000
MAX_FRAME_TEXT_BYTES = 16_000_000
MAX_SCAN_BYTES = 1_000_000_000
MAX_LIST_BYTES = 256_000_000
#: Compressed data may unpack to this many bytes, or to this many times its own size if that is more.
MAX_UNPACKED_BYTES, MAX_COMPRESSION_RATIO = 128_000_000, 50
MAX_NAME_CHARACTERS = 200


def check_limit(amount: int, limit: int, what: str, source: object) -> None:
    """Refuse `amount` of `what` (a plural noun) from `source` if it is past `limit`."""
    if amount > limit:
        raise InputError(f"{source}: {amount:,} {what} is past the limit of {limit:,}")
