"""Fit the frequencies of `--categorical` and the regression of `--given`."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from anomcli.config import ModelConfig
from anomcli.errors import Error
from anomcli.frozen import Frozen, replace
from anomcli.limits import MAX_AUTOMATIC_CATEGORIES, MAX_CATEGORIES, MAX_GIVEN_CATEGORIES
from anomcli.model.context import Categories, Context, gather_conditions
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.inputs import iter_inputs
from anomcli.pipeline.series_state import SeriesStateStage
from anomcli.readers.columns.categories import ANOMALY
from anomcli.readers.columns.schema import Role, Schema
from anomcli.readers.options import Source
from anomcli.stats.arrays import Bools, Floats, Ints
from anomcli.stats.estimate import TrainingStatistics
from anomcli.stats.frequencies import Frequencies
from anomcli.stats.regression import fit_regression, subtract_group_means
from anomcli.stats.sampling import ReservoirSampler, compute_sample_size
from anomcli.training.scan import ScanResult
from anomcli.training.training_set import TrainingSet

_MIN_ROWS_PER_CATEGORY = 5  # on average, of a column that `auto` takes
_MIN_CONDITION_ROWS = 10


class _Sample(Frozen):
    x: Floats
    groups: Ints  # indices into the training set's keys
    uniform_mask: Bools
    categories: Categories
    counts: dict[str, Counter[str]]  # over all rows

    def select_rows(self, mask: Bools) -> _Sample:
        categories = {name: values[mask] for name, values in self.categories.items()}
        return _Sample(
            self.x[mask], self.groups[mask], self.uniform_mask[mask], categories, self.counts
        )


def fit_context(
    scan: ScanResult, sources: Sequence[Source], config: ModelConfig, is_automatic: bool
) -> tuple[Context, TrainingSet]:
    """Read the rows again. Return the context, and the statistics of the adjusted responses."""
    data, pipeline = scan.training_set, scan.pipeline
    if data.schema.counter_indices:
        stage = SeriesStateStage(
            data.schema, bool(scan.median_step), is_training=True, step=scan.median_step
        )
        pipeline = replace(pipeline, stages=(stage.process_batch,))
    pipeline = replace(pipeline, handle_problems=lambda *_: None)  # The first pass raised them.
    results = pipeline.map_concatenated_batches(
        iter_inputs(pipeline, sources), len, scan.needs_sorting
    )
    sample = _read_sample((batch for batch, _ in results), data, is_automatic)
    schema = _select_categorical(data.schema, sample, is_automatic)
    tables = (
        Frequencies(name, dict(sorted(sample.counts[name].items()))) for name in schema.categorical
    )
    context, responses = Context(tuple(tables)), schema.response_indices
    sample = sample.select_rows(~np.isnan(sample.x[:, responses]).all(axis=1))
    if schema.given:
        context, sample = _remove_conditions(context, sample, schema, config)
    present, groups = np.unique(sample.groups, return_inverse=True)
    statistics = replace(
        TrainingStatistics.from_rows(sample.x[:, responses], groups, len(present)),
        uniform_mask=sample.uniform_mask,
        extra_drops=context.compute_category_drops(sample.categories, len(groups), True).sum(
            axis=1
        ),
    )
    keys = [data.group_keys[index] for index in present]
    return context, replace(data, schema=schema, statistics=statistics, group_keys=keys)


def _read_sample(batches: Iterable[FeatureBatch], data: TrainingSet, is_automatic: bool) -> _Sample:
    schema, d = data.schema, len(data.schema.feature_names)
    names, group_indices = schema.category_names, {key: i for i, key in enumerate(data.group_keys)}
    sampler = ReservoirSampler(d + len(names), compute_sample_size(d))
    counts = {name: Counter[str]() for name in names}
    codes = {name: {"": 0} for name in names}
    for batch in batches:
        groups = np.array([group_indices.get(key, -1) for key in batch.groups.values])[
            batch.groups.codes
        ]
        is_used = (groups >= 0) & ~np.isnan(batch.x).all(axis=1)
        is_used &= True if batch.labels is None else batch.labels != ANOMALY
        columns = [batch.x[is_used]]
        for name in names:
            limit = MAX_GIVEN_CATEGORIES if name in schema.given else MAX_CATEGORIES
            is_optional, known = is_automatic and name not in schema.given, codes[name]
            values = batch.categories[name][is_used].tolist()
            if is_optional and len(counts[name]) > MAX_AUTOMATIC_CATEGORIES:
                values = [""] * len(values)
            counts[name].update(values)
            del counts[name][""]
            if len(counts[name]) > limit and not is_optional:
                option = "--given" if name in schema.given else "--categorical"
                raise Error(f"{name} has more than {limit:,} values, the limit for {option}.")
            known.update(
                {
                    value: i
                    for i, value in enumerate(
                        [v for v in counts[name] if v not in known], len(known)
                    )
                }
            )
            columns.append(np.fromiter(map(known.__getitem__, values), float, len(values)))
        sampler.add_rows(np.column_stack(columns), groups[is_used])
    rows, groups, uniform_mask = sampler.get_sample()
    categories = {
        name: np.array(list(codes[name]), object)[rows[:, d + index].astype(np.intp)]
        for index, name in enumerate(names)
    }
    return _Sample(rows[:, :d], groups, uniform_mask, categories, counts)


def _select_categorical(schema: Schema, sample: _Sample, is_automatic: bool) -> Schema:
    """Return `schema` without the automatic candidates that have too many values, or none."""
    selected = []
    for name in schema.categorical:
        counts = sample.counts[name]
        if not (counts or is_automatic):
            raise Error(f"--categorical {name} has no values in the training rows.")
        limit = min(MAX_AUTOMATIC_CATEGORIES, counts.total() // _MIN_ROWS_PER_CATEGORY)
        selected += [name] if not is_automatic or 0 < len(counts) <= limit else []
    rejected = set(schema.categorical) - set(selected)
    return replace(
        schema.with_roles(dict.fromkeys(rejected, Role.TEXT)), categorical=tuple(selected)
    )


def _remove_conditions(
    context: Context, sample: _Sample, schema: Schema, config: ModelConfig
) -> tuple[Context, _Sample]:
    """Fit the regression on the rows that have every condition, and return those, adjusted."""
    names, responses = schema.feature_names, schema.response_indices
    conditions = gather_conditions(schema.given, names, sample.x, sample.categories)
    masks = [v != "" if v.dtype == object else ~np.isnan(v) for v in conditions.values()]
    sample = sample.select_rows(np.all(masks, axis=0))
    if len(sample.x) < _MIN_CONDITION_ROWS:
        raise Error(
            f"--given needs {_MIN_CONDITION_ROWS} rows with all its columns, not {len(sample.x)}."
        )
    conditions = gather_conditions(schema.given, names, sample.x, sample.categories)
    for name, values in conditions.items():
        if (values == values[0]).all():
            raise Error(f"--given {name} is constant in the training rows, so it explains nothing.")
    x = sample.x.copy()
    regression = fit_regression(conditions, x[:, responses], sample.groups, config.robust)
    effects, leverages, _ = regression.predict_rows(conditions, x[:, responses])
    adjusted = x[:, responses] - effects
    # A training residual is too small by as much as a new one is too large.
    gains = 1 / np.sqrt(1 - leverages.clip(max=0.75)) - 1
    x[:, responses] = adjusted + subtract_group_means(adjusted, sample.groups) * gains[:, None]
    return replace(context, regression=regression), replace(sample, x=x)
