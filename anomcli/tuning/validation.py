"""Locate and read the validation rows and their labels."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from anomcli.errors import Error, format_count, format_list
from anomcli.frozen import Frozen, field
from anomcli.listener import Listener
from anomcli.model.batch_scores import BatchScores, score_rows
from anomcli.model.context import Categories
from anomcli.model.detectors.protocol import TemporalFeatures
from anomcli.model.fitted import FittedModel
from anomcli.pipeline.column_mapping import ColumnMapping
from anomcli.pipeline.cursor import Cursor
from anomcli.pipeline.feature_batch import FeatureBatch, Labels, filter_rows
from anomcli.pipeline.pivot.files import prepare_sources
from anomcli.pipeline.reading import Pipeline
from anomcli.pipeline.scored_batch import ScoredBatch
from anomcli.pipeline.validation_checks import attach_labels, is_training_data, resolve_label_column
from anomcli.readers.columns.categories import ANOMALY, UNLABELLED, parse_labels
from anomcli.readers.columns.label_rules import LabelRule, split_label_option
from anomcli.readers.columns.names import locate_names, select_columns
from anomcli.readers.columns.numbers import BadCells
from anomcli.readers.columns.role_inference import infer_label_column
from anomcli.readers.formats import convention
from anomcli.readers.opening import open_table
from anomcli.readers.options import ReadOptions, Source
from anomcli.readers.table import Batch, ColumnRequest, Table
from anomcli.stats.arrays import Bools, Floats, Ints
from anomcli.stats.estimate import TrainingStatistics
from anomcli.stats.profile import compute_profiles
from anomcli.stats.sampling import ReservoirSampler, compute_sample_size
from anomcli.training.training_set import TrainingSet
from anomcli.tuning.weights import find_weight_column, normalize_weights, parse_weights


class ValidationSources(Frozen):
    """The DATA, `--xval`, `--yval`, `--label` and `--weight` arguments. "" names no source."""

    data: Sequence[Source] = ()
    xval: str | Source | None = None
    yval: str | Source | None = None
    label: str | None = None
    weight: str | None = None


class ValidationSet(Frozen):
    """The labels and scores of n rows, and the values of k retained rows: all, or a sample."""

    name: str
    labels: Bools  # (n,): true for an anomaly
    scores: Floats  # (n,)
    baseline_indices: Ints  # (n,)
    retained_indices: Ints  # (k,)
    x: Floats  # (k, d)
    smoothed: Floats  # (k, d); equal to `x` unless the model smooths
    is_training: bool  # whether the model was fitted on these rows
    categories: Categories = field(default_factory=dict)  # (k,) for each column
    weights: Floats | None = None  # (n,): 0 for a normal row; the anomalies' mean is 1

    def score_rows(self, model: FittedModel, indices: Ints) -> Floats:
        """Score the retained rows at `indices` with a model that has the same groups."""
        baselines = self.baseline_indices[self.retained_indices[indices]]
        features = TemporalFeatures(self.smoothed[indices])
        categories = {name: values[indices] for name, values in self.categories.items()}
        scores = score_rows(model, self.x[indices], baselines, features, categories=categories)
        return _get_sweep_scores(scores)

    def build_training_set(
        self, model: FittedModel, indices: Ints, use_smoothed: bool = False
    ) -> TrainingSet:
        """Return the retained rows at `indices`, except those that `fit` would exclude."""
        x, rows = (
            (self.smoothed if use_smoothed else self.x)[indices],
            self.retained_indices[indices],
        )
        mask = _match_training_rows(model, x, self.labels[rows])
        baselines, groups = np.unique(self.baseline_indices[rows[mask]], return_inverse=True)
        statistics = TrainingStatistics.from_rows(x[mask], groups, len(baselines))
        all_keys = [(), *model.groups]
        keys = [all_keys[baseline] for baseline in baselines]
        return TrainingSet(model.schema, np.arange(x.shape[1]), statistics, keys, 0, ())


def require_training_sources(model: FittedModel, hint: str) -> tuple[Source, ...]:
    """Return the training files, or raise an error that ends with `hint` if one is unavailable."""
    for source in model.training.sources:
        if source.path == "-":
            raise Error(
                f"the model was fitted on a pipe or a frame, which cannot be reread. {hint}"
            )
        if not source.is_file:
            raise Error(f"the model was fitted on {source.path}, which is gone. {hint}")
    return model.training.sources


class ValidationReader:
    def __init__(
        self,
        model: FittedModel,
        sources: ValidationSources,
        read_options: Mapping[str, Any],
        listener: Listener,
    ) -> None:
        self._model, self._sources, self._read_options = model, sources, read_options
        self._pipeline = Pipeline.from_model(model, read_options, listener)

    def read(self, training_sources: Sequence[Source], retain_all: bool) -> ValidationSet:
        """Score every row. Retain the values of a bounded sample, unless `retain_all`."""
        model, d, yval = self._model, len(self._model.mean), self._sources.yval
        variables = convention.get_validation_variables(yval if isinstance(yval, str) else None)
        score_batch = partial(ScoredBatch.from_batch, model)
        sampler = ReservoirSampler(1 + d * (1 + len(model.half_lives)), compute_sample_size(d))
        labels, scores, baselines, retained, names = [], [], [], [], []
        row_offset, is_training, weights = 0, True, []
        categories = {name: list[np.ndarray]() for name in model.schema.category_names}
        for source in self._list_row_sources():
            with self._pipeline.open_input(source, variables) as mapped_input:
                label_column = self._find_label_column(mapped_input.column_mapping)
                mapped_input = attach_labels(mapped_input, label_column, self._sources.label)
                table, cursor, row_numbers = mapped_input.table, mapped_input.cursor, []
                weight = self._sources.weight
                weight_column = find_weight_column(table, weight) if weight else None
                for batch, scored in self._pipeline.map_batches(mapped_input, score_batch):
                    if batch.labels is not None and not (mask := batch.labels != UNLABELLED).all():
                        if not mask.any():
                            continue
                        scored = score_batch(batch := filter_rows(batch, mask))
                    if weight_column is not None:
                        weights.append(parse_weights(batch, weight_column))
                    if batch.labels is None:
                        row_numbers.append(batch.row_numbers)
                    else:
                        labels.append(batch.labels)
                    scores.append(_get_sweep_scores(scored.scores))
                    baselines.append(np.broadcast_to(scored.baseline_indices, len(batch)))
                    for name, parts in categories.items():
                        parts.append(batch.categories[name])
                    values = _stack_values(batch, row_offset)
                    row_offset += len(batch)
                    if retain_all:
                        retained.append(values)
                    else:
                        sampler.add_rows(values, np.zeros(len(batch), np.intp))
                if not cursor.position.row_count:
                    raise Error(f"{table.name} has no rows.")
                if row_numbers:
                    labels.append(self._read_label_file(cursor)[np.concatenate(row_numbers) - 1])
                names.append(source.shorten_name(table.name))
                is_training &= is_training_data(source, table, training_sources)
        if not labels:
            raise Error(f"every label in {format_list(names)} is empty.")
        is_anomaly = np.concatenate(labels) == ANOMALY
        if is_anomaly.all() or not is_anomaly.any():
            label = "an anomaly" if is_anomaly[0] else "normal"
            raise Error(
                f"every row of {format_list(names)} is labelled {label}. "
                "tune needs some of each; without labels, use fit --false-alarm-rate."
            )
        values = np.concatenate(retained) if retain_all else sampler.get_sample()[0]
        indices, x = values[:, 0].astype(np.intp), values[:, 1 : d + 1]
        return ValidationSet(
            name=format_list(names),
            labels=is_anomaly,
            scores=np.concatenate(scores),
            baseline_indices=np.concatenate(baselines),
            retained_indices=indices,
            x=x,
            smoothed=values[:, -d:],
            is_training=is_training or _matches_training_profiles(model, x, is_anomaly[indices]),
            categories={name: np.concatenate(parts)[indices] for name, parts in categories.items()},
            weights=normalize_weights(np.concatenate(weights), is_anomaly) if weights else None,
        )

    def _list_row_sources(self) -> list[Source]:
        if self._sources.xval:
            return [self._resolve_source(self._sources.xval)]
        if self._sources.data:
            return list(self._sources.data)
        files = require_training_sources(self._model, "Name labelled rows: anomcli tune DATA.")
        # Dropping the training variable X makes the reader prefer Xval.
        sources = [Source(f.path) if convention.is_training(f.variable) else f for f in files]
        return prepare_sources(self._model, sources, self._read_options, self._pipeline.listener)

    def _resolve_source(self, argument: str | Source) -> Source:
        """Interpret `--xval` or `--yval` as DATA, or as a variable in the default file."""
        if isinstance(argument, Source):
            return argument
        source = Source.from_argument(argument)
        default = (self._sources.data or self._model.training.sources)[0]
        is_variable = all(part.isidentifier() for part in argument.split("."))
        if is_variable and default.is_file and not Path(source.path).exists():
            return Source(default.path, argument)
        return source

    def _find_label_column(self, mapping: ColumnMapping) -> int | None:
        """Return the index of the label column, or None if the labels are in another source."""
        yval, table = self._sources.yval, mapping.table
        if isinstance(yval, Source):
            return None
        if yval and (Path(yval).exists() or locate_names([yval], table.names) == [None]):
            return None
        column_index = resolve_label_column(mapping, yval or self._sources.label or None)
        if column_index is not None:
            return column_index
        if table.label_mismatch:
            raise Error(table.label_mismatch)
        if yval is not None and self._sources.xval:
            return None
        raise Error(
            f"{table.name} has no labels. Name their column with --label or their file with "
            f"--yval. Its columns are: {format_list(table.names, 40)}."
        )

    def _read_label_file(self, data_cursor: Cursor) -> Labels:
        """Return one label from `--yval` for each row that `data_cursor` has read."""
        source = self._resolve_source(self._sources.yval or convention.LABEL_VARIABLES[0])
        options = ReadOptions(encoding=self._read_options.get("encoding", "utf-8"))
        with open_table(source, options, convention.LABEL_VARIABLES) as table:
            batches = list(_iter_labels(table, self._sources.label))
        labels = np.concatenate([np.zeros(0, np.int8), *batches])
        row_count = data_cursor.position.row_count
        # In a headerless list of text labels, the first one is parsed as a header.
        if len(labels) + 1 == row_count and len(table.names) == 1:
            first_label, problems = parse_labels(pl.Series(table.names), 0)
            labels = labels if problems else np.append(first_label, labels)
        if len(labels) != row_count:
            raise Error(
                f"{data_cursor.table.name} has {format_count(row_count, 'row')}, "
                f"but {table.name} has {format_count(len(labels), 'label')}."
            )
        return labels


def _stack_values(batch: FeatureBatch, row_offset: int) -> Floats:
    """Return the row index, the features and any smoothed features, side by side."""
    smoothed = batch.temporal_features.smoothed
    features = [batch.x] if smoothed is None else [batch.x, smoothed]
    return np.column_stack([row_offset + np.arange(len(batch)), *features])


def _get_sweep_scores(scores: BatchScores) -> Floats:
    """Return NaN for a row that only a guard view scored and passed, as no ε would flag it."""
    return np.where(scores.scores < 1e200, scores.scores, np.nan)


def _iter_labels(table: Table, label: str | None) -> Iterator[Labels]:
    names = table.names
    name, rule = split_label_option(label or "", names)
    column = select_columns([name], names, table.name)[0] if name else infer_label_column(table)
    if column is None and len(names) - (0 in table.unnamed_indices and table.has_names) != 1:
        raise Error(f"{table.name} has several columns. Name the one of labels with --label.")
    parse_batch = partial(
        _parse_required_labels, len(names) - 1 if column is None else column, rule
    )
    for parsed in Cursor(table).map_batches(ColumnRequest({}), parse_batch):
        labels, problems = parsed.result
        parsed.raise_first_problem([*parsed.batch.problems, *problems])
        yield labels


def _parse_required_labels(
    column_index: int, rule: LabelRule | None, batch: Batch
) -> tuple[Labels, list[BadCells]]:
    labels, problems = parse_labels(batch.get_column(column_index), column_index, rule=rule)
    return labels, problems + _find_empty_labels(labels, column_index)


def _find_empty_labels(labels: Labels | None, column_index: int) -> list[BadCells]:
    row_indices = np.flatnonzero(labels == UNLABELLED)
    cells = BadCells(row_indices, column_index, lambda _: "the label is empty. Give every row one.")
    return [cells] if len(row_indices) else []


def _match_training_rows(model: FittedModel, x: Floats, is_anomaly: Bools) -> Bools:
    """Return the mask of non-empty rows, without anomalies if `fit` excluded them."""
    return ~np.isnan(x).all(axis=1) & ~(is_anomaly & bool(model.training.anomaly_count))


def _matches_training_profiles(model: FittedModel, x: Floats, is_anomaly: Bools) -> bool:
    """Return whether x (n, d) has the training histograms, as a copy of the training data does."""
    if len(x := x[_match_training_rows(model, x, is_anomaly)]) != model.pooled.row_count:
        return False
    pairs = zip(compute_profiles(x), model.training.profiles, strict=True)
    return all(a.low == b.low and np.array_equal(a.fractions, b.fractions) for a, b in pairs)
