"""Small samples of the training rows, used for the fit's hints but not for its estimate."""

import numpy as np

from anomcli.frozen import Frozen, field
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.readers.columns.categories import ANOMALY
from anomcli.readers.columns.role_inference import is_label_name
from anomcli.readers.columns.schema import Role, Schema
from anomcli.stats.arrays import Floats, Ints
from anomcli.stats.sampling import ReservoirSampler

_MAX_ROWS, _MAX_CELLS, _MAX_TEXT_COLUMNS = 4_000, 100_000, 10
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples mod 1 are uniform, and alias no cycle of hosts.


class DiagnosticSample(Frozen):
    anomaly_rows: Floats  # (a, d): a sample of the rows labelled as anomalies
    category_rows: Floats  # (m, d): a sample of all rows
    category_codes: dict[str, Ints]  # for each text column, the codes (m,) of `category_rows`
    is_grouped_by_time: bool = False  # whether --by has a part of the time, such as the hour
    category_values: dict[str, list[str]] = field(default_factory=dict)  # of each text column
    schema: Schema = field(default_factory=lambda: Schema(()))


class DiagnosticSampler:
    def __init__(self, schema: Schema) -> None:
        d = len(schema.feature_names)
        names = [column.name for column in schema.columns if column.role == Role.TEXT]
        names.sort(key=is_label_name, reverse=True)
        self._text_names, self._size = names[:_MAX_TEXT_COLUMNS], min(_MAX_ROWS, _MAX_CELLS // d)
        self._schema = schema
        self._anomaly_sampler = ReservoirSampler(d, self._size)
        self._keys: np.ndarray = np.zeros(0)  # The sample is the rows with the smallest keys.
        self._x, self._cells = np.zeros((0, d)), np.zeros((0, len(self._text_names)), object)

    def add_batch(self, batch: FeatureBatch) -> None:
        if batch.labels is not None and len(x := batch.x[batch.labels == ANOMALY]):
            self._anomaly_sampler.add_rows(x, np.zeros(len(x), np.intp))
        indices = [batch.input.column_mapping.column_indices.get(name) for name in self._text_names]
        if indices and None not in indices and not batch.is_reordered:
            self._sample_rows(batch, [index for index in indices if index is not None])

    def build_sample(self, feature_indices: Ints) -> DiagnosticSample:
        codes, values = {}, {}
        for name, cells in zip(self._text_names, self._cells.T, strict=True):
            if len(cells):
                cells = np.where(np.equal(cells, None), "", cells).astype("U100")
                categories, codes[name] = np.unique(cells, return_inverse=True)
                values[name] = categories.tolist()
        anomaly_rows = self._anomaly_sampler.get_sample()[0][:, feature_indices]
        x = self._x[:, feature_indices]
        return DiagnosticSample(
            anomaly_rows, x, codes, bool(self._schema.time_parts), values, self._schema
        )

    def _sample_rows(self, batch: FeatureBatch, text_column_indices: list[int]) -> None:
        keys = batch.row_numbers * _GOLDEN_RATIO
        keys -= np.floor(keys)
        rows = np.flatnonzero(keys < (self._keys[-1] if len(self._keys) == self._size else 1))
        rows = rows[np.argsort(keys[rows])[: self._size]]
        cells = [batch.raw.get_column(i).gather(rows).to_list() for i in text_column_indices]
        keys = np.append(self._keys, keys[rows])
        selected = np.argsort(keys, kind="stable")[: self._size]
        self._keys, self._x = keys[selected], np.concatenate([self._x, batch.x[rows]])[selected]
        self._cells = np.concatenate([self._cells, np.array(cells, object).T])[selected]
