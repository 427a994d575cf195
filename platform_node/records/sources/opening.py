"""Picks the source for what the user named. Each source is imported only when it is needed."""

from pathlib import Path

from kinhash_protocol.errors import DataError
from platform_node.records.mapping import mapping_beside
from platform_node.records.table import Request, Table


def describe(data: object) -> str:
    return str(data) if isinstance(data, str | Path) else "The DataFrame"


def find_mapping(data: object) -> Path | None:
    return mapping_beside(Path(data)) if isinstance(data, str | Path) else None


def open_table(data: object, request: Request) -> Table:
    try:
        if isinstance(data, str | Path):
            from platform_node.records.sources.delimited import read_delimited

            return read_delimited(Path(data), request)
        from platform_node.records.sources.frames import read_frame

        return read_frame(data, request)  # type: ignore[arg-type]
    except (OSError, DataError) as error:
        raise DataError(f"{describe(data)} cannot be read: {error}") from None
