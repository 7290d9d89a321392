"""Parquet files."""

from collections.abc import Iterator
from itertools import chain
from typing import IO

from tiller.errors import TillerError, first_line
from tiller.feedback.files.hub import features_of
from tiller.feedback.files.objects import numbered_rows
from tiller.feedback.files.options import MAX_LINE, FileOptions
from tiller.feedback.files.rows import Row


def read_parquet(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet

    try:
        table = parquet.ParquetFile(file)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        if any(group.total_byte_size > max(group.num_rows, 1) * MAX_LINE for group in groups):
            raise TillerError(f"{name} has rows over the limit of {MAX_LINE // 2**20} MB")
        batches, features = (
            table.iter_batches(batch_size=64),
            features_of(table.schema_arrow) if options.name_classes else None,
        )
        yield from numbered_rows(chain.from_iterable(batch.to_pylist() for batch in batches), name, features)
    except ArrowException as error:
        raise TillerError(f"cannot read {name}: {first_line(error)}") from None
