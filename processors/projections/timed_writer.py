"""Applies changes to a table that has a timestamp in its key.

Keys were once cut to the millisecond, and a row that was stored then must still get the changes that it got before.
So a row lives on the partition of its *cut* key, where such a row can be seen, and is stored under its exact one.
"""

from collections.abc import Sequence

from sagastream.processors.entities.records import Row
from sagastream.processors.entities.rules import Frame, Sum
from sagastream.processors.projections.writer import Cells, Upsert, Writer
from sagastream.processors.tx import Tx
from sagastream.schemas.tables import Table

_TO_MILLIS = len("2000-01-01T00:00:00.000")


class _TimedRow(Row):
    exact: bool = False  # whether it stands for its own key alone, and not for that whole millisecond


class TimedWriter(Writer):
    _record = _TimedRow

    def __init__(self, table: Table, tx: Tx) -> None:
        super().__init__(table, tx)
        self._moments = [column for column in table.primary_key if table.columns[column] == "TIMESTAMP"]

    def route(self, values: Cells) -> str:
        return super().route(self._cut(values))

    def apply(self, route: str, values: Cells, sums: Sequence[Sum], delete: bool, host: Frame | None) -> None:
        if (cut := self._cut(values)) is not values:
            if isinstance(record := self._moved_out(route), _TimedRow) and record.exact:
                route = super().route(values)
            else:
                values = cut
        super().apply(route, values, sums, delete, None)

    def apply_all(self, route: str, upserts: Sequence[Upsert]) -> None:
        for values, sums in upserts:  # they share a millisecond, but maybe not a row
            self.apply(route, values, sums, False, None)

    def _cut(self, values: Cells) -> Cells:
        """With the key's timestamps in whole milliseconds. It is the same object if they already were."""
        for column in self._moments:
            if type(value := values.get(column)) is str:
                text = self._fit(column, value)
                if text[_TO_MILLIS:] not in ("", "000Z"):
                    values = values | {column: text[:_TO_MILLIS] + "Z"}
        return values

    def _moved_out(self, route: str) -> Row:
        record = super()._moved_out(route)
        return record if record.json else _TimedRow(version=record.version, exact=True)
