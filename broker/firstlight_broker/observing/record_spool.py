"""Temporary files for the data that would make memory grow with the size of a topic."""

import os
import weakref
from tempfile import SpooledTemporaryFile

import numpy as np
import pandas as pd

from firstlight.errors import FirstlightError

_MAX_MEMORY_BYTES = 2**20
_BUFFER_BYTES = 512  # About one record: each random read fills the whole buffer.


class SpoolFile:
    """Bytes that stay in memory while they are few, and otherwise move to a file in TMPDIR."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES, buffering=_BUFFER_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append_bytes(self, data: bytes) -> int:
        """Write `data` at the end, and return its offset."""
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise FirstlightError(
                f"cannot write a temporary file ({error.strerror}): "
                "set TMPDIR to a writable directory with free space"
            ) from None
        return offset

    def read_bytes(self, offset: int = 0, size: int = -1) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


class RecordSpool(SpoolFile):
    """Holds the `value` column of `decode_records`, which is two thirds of its size."""

    def store_values(self, records: pd.DataFrame) -> pd.DataFrame:
        """Return `records` with `value` replaced by its offset and size in the file."""
        values = records["value"].tolist()
        sizes = np.fromiter(map(len, values), np.int32, len(values))
        offsets = self.append_bytes(b"".join(values)) + np.cumsum(sizes) - sizes
        return records.drop(columns="value").assign(value_offset=offsets, value_size=sizes)

    def load_values(self, records: pd.DataFrame) -> pd.DataFrame:
        """Return `records`, from `store_values`, with the `value` column restored."""
        offsets, sizes = records["value_offset"].tolist(), records["value_size"].tolist()
        values = map(self.read_bytes, offsets, sizes, strict=True)
        return records.assign(value=np.fromiter(values, object, len(records)))
