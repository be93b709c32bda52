"""The columns of a Parquet file, each cell as it was written, whatever the other rows hold."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from pbgnet.errors import InputError
from pbgnet.io import limits

# As floats, which is what pandas makes of them beside a null, these would lose their last digits.
_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def read_parquet(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The cells, and the columns' names."""
    from pyarrow import parquet

    pa.array(pd.array([], "period[D]"))  # pandas tells Arrow of its own types on first use
    with open(path, "rb") as stream:
        file = parquet.ParquetFile(stream)
        about = file.metadata
        limits.check_table(path, about.num_rows, about.num_columns)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        limits.check(path, size, limits.MAX_BYTES, "unpacked bytes")
        table = file.read()
    table = table.select([j for j, name in enumerate(table.column_names) if not name.startswith("__index_level_")])
    table.validate(full=True)
    if 0 in table.shape:
        raise InputError(f"{path} has no rows. Check that the export finished.")
    frame = table.replace_schema_metadata().to_pandas(types_mapper=_EXACT.get, integer_object_nulls=True)
    return frame, [name.strip() for name in table.column_names]
