"""Fit a model to training tables."""

from collections.abc import Sequence

import numpy as np

from anomcli.config import FeatureSelection, ModelConfig
from anomcli.errors import Error
from anomcli.frozen import Frozen, astuple, replace
from anomcli.limits import MAX_MODEL_NUMBERS
from anomcli.listener import Listener
from anomcli.model.context import Context
from anomcli.model.detectors import get_detector_class
from anomcli.model.detectors.protocol import TrainingSample
from anomcli.model.fitted import FittedModel, TrainingMetadata
from anomcli.model.series_arrays import Key
from anomcli.model.view import View
from anomcli.pipeline.feature_batch import FeatureBatch
from anomcli.pipeline.inputs import iter_inputs, spool_pipes
from anomcli.pipeline.pivot.files import prepare_training_sources
from anomcli.pipeline.series_state import SeriesStateStage
from anomcli.readers.columns.names import select_columns
from anomcli.readers.columns.schema import ColumnOptions, Tolerance
from anomcli.readers.options import ReadOptions, Source
from anomcli.stats import smoothing
from anomcli.stats.arrays import Floats
from anomcli.stats.density import Baseline, Mixture
from anomcli.stats.estimate import Estimate, estimate_baselines
from anomcli.stats.gaussian_fit import GaussianFit
from anomcli.stats.profile import compute_profiles
from anomcli.stats.transform import Transform
from anomcli.training.context import fit_context
from anomcli.training.notes import build_fit_notes
from anomcli.training.scan import ScanResult, scan_training_data
from anomcli.training.training_set import TrainingReader, TrainingSet

_GUARD_RATE_FRACTION = 0.1  # of the false-alarm rate


class FitResult(Frozen):
    model: FittedModel
    has_labels: bool  # whether `tune` with no arguments would find labelled rows


def fit_model(
    sources: Sequence[Source],
    read_options: ReadOptions,
    column_options: ColumnOptions,
    config: ModelConfig,
    listener: Listener,
) -> FitResult:
    """The first source determines the columns' roles; the others must have its features."""
    config.validate_options()
    context_options = {"--given": column_options.given, "--categorical": column_options.categorical}
    for option, value in context_options.items():
        if value != () and (config.adaptive or config.smooth):
            raise Error(
                f"{option} cannot be combined with --{'adaptive' if config.adaptive else 'smooth'}."
            )
    with spool_pipes(sources) as files:
        sources, metrics = prepare_training_sources(files, read_options, column_options, listener)
        scan = scan_training_data(sources, read_options, column_options, config, listener)
        names = scan.training_set.schema.feature_names
        tolerances = _resolve_tolerances(column_options.tolerances, names)
        get_detector_class(config).validate_size(scan.series_statistics.keys, len(names))
        listener.progress("Fitting", None)
        data = add_drift_variance(scan.training_set, scan.training_set, config)
        metadata = TrainingMetadata(
            sources=tuple(source.to_absolute() for source in files),
            read_options=replace(read_options, time_format=scan.pipeline.training_time_format),
            anomaly_count=data.anomaly_count,
            trimmed_fraction=0.0,
            empty_cell_counts=data.empty_cell_counts,
            profiles=compute_profiles(data.statistics.uniform_sample),
            step=scan.median_step,
        )
        diagnostic_sample = scan.diagnostic_sample
        if data.schema.categorical or data.schema.given:
            is_automatic = column_options.categorical is None
            context, adjusted = fit_context(scan, sources, config, is_automatic)
            model, estimate = _build_context_model(context, adjusted, data, config, metadata)
            anomaly_rows = diagnostic_sample.anomaly_rows[:, data.schema.response_indices]
            diagnostic_sample = replace(
                diagnostic_sample, anomaly_rows=anomaly_rows, category_codes={}
            )
            data, names = adjusted, [names[index] for index in data.schema.response_indices]
        else:
            model, estimate = build_model(data, config, metadata)
        model = replace(
            model, series_statistics=scan.series_statistics, series_state=scan.counter_state
        )
        if model.detector.is_stateful:
            model = _fit_series_state(model, scan, sources)
    model = replace(model, schema=replace(model.schema, tolerances=tolerances))
    if pivot := model.schema.pivot:
        pivot = replace(pivot, label_sets=scan.label_sets, file_metrics=metrics)
        model = replace(model, schema=replace(model.schema, pivot=pivot))
    has_labels = scan.has_validation or data.anomaly_count > 0
    checks_drift = bool(data.schema.time) and not model.detector.is_stateful
    notes = build_fit_notes(
        names, estimate, data.statistics, config, diagnostic_sample, has_labels, checks_drift
    )
    for note in notes + build_privacy_notes(model):
        listener.note(note)
    return FitResult(model, has_labels and all(source.path != "-" for source in metadata.sources))


def _resolve_tolerances(patterns: Sequence[Tolerance], names: list[str]) -> tuple[Tolerance, ...]:
    """Return a tolerance for each feature that `patterns` match, with the largest amounts."""
    amounts = np.zeros((len(names), 2))
    for pattern in patterns:
        indices = select_columns((pattern.column,), names, "the model")
        amounts[indices] = np.maximum(amounts[indices], (pattern.absolute, pattern.relative))
    pairs = zip(names, amounts.tolist(), strict=True)
    return tuple(Tolerance(name, *pair) for name, pair in pairs if any(pair))


def build_privacy_notes(model: FittedModel) -> list[str]:
    holds_rows = any(view.density.is_kernel for view in model.views)
    return ["This model holds training rows, so keep it as private as the data."] * holds_rows


def build_model(
    data: TrainingSet, config: ModelConfig, metadata: TrainingMetadata
) -> tuple[FittedModel, Estimate]:
    """Fit one view of all features. With a feature selection, it is the guard of a second view."""
    selection = config.feature_selection
    rate = config.false_alarm_rate * (_GUARD_RATE_FRACTION if selection else 1)
    view, estimate = _fit_view(data, replace(config, false_alarm_rate=rate, feature_selection=None))
    views: tuple[View, ...] = (view,)
    if selection:
        views = _fit_selection_view(data, config, selection, view), replace(view, is_guard=True)
    metadata = replace(
        metadata, trimmed_fraction=estimate.trimmed_fraction, calibration=estimate.calibration
    )
    mean, covariance, threshold = estimate.mean, estimate.covariance, views[0].pooled.log_threshold
    return FittedModel(data.schema, config, mean, covariance, views, threshold, metadata), estimate


def _build_context_model(
    context: Context,
    adjusted: TrainingSet,
    data: TrainingSet,
    config: ModelConfig,
    metadata: TrainingMetadata,
) -> tuple[FittedModel, Estimate]:
    """Fit the view on the `adjusted` responses. μ and Σ remain those of all features of `data`."""
    model, estimate = build_model(adjusted, config, metadata)
    view, columns = model.first_view, adjusted.schema.response_indices
    gaussian = GaussianFit.from_moments(data.statistics.moments.pool_groups(), False).gaussians
    mean, covariance = gaussian.means[0], gaussian.covariances[0]

    def complete_baseline(baseline: Baseline) -> Baseline:
        mixture, shift = baseline.mixture, context.log_peak
        if context.regression:
            mixture = mixture.embed_in(Mixture.from_gaussian(mean, covariance), columns)
        return Baseline(
            mixture, baseline.row_count, baseline.log_threshold + shift, baseline.log_peak + shift
        )

    groups = {key: complete_baseline(baseline) for key, baseline in view.groups.items()}
    view = replace(view, pooled=complete_baseline(view.pooled), groups=groups)
    if context.regression:
        transform = view.transform and view.transform.embed_in(mean, gaussian.stds[0], columns)
        view = replace(view, transform=transform, columns=tuple(columns))
        mean[columns] = model.mean  # With --robust, that of the inliers.
        model = replace(model, mean=mean, covariance=covariance)
    if not (context.frequencies or context.regression):
        return model, estimate
    return replace(
        model, views=(view,), log_epsilon=view.pooled.log_threshold, context=context
    ), estimate


def refit_view(
    model: FittedModel, data: TrainingSet, config: ModelConfig, view_index: int = 0
) -> FittedModel:
    """Return `model` with one view refitted. It keeps its groups, whichever `data` has."""
    views = list(model.views)
    if selection := config.feature_selection:
        view = _fit_selection_view(data, config, selection, views[-1])
    else:
        view, _ = _fit_view(data, config)
    groups = {key: view.groups.get(key, view.pooled) for key in model.groups}
    views[view_index] = replace(view, groups=groups, half_life=views[view_index].half_life)
    return replace(model, views=tuple(views))


def refit_smoothed_views(
    model: FittedModel, smoothed_data: TrainingSet, unsmoothed_data: TrainingSet
) -> FittedModel:
    for index, view in enumerate(model.views):
        if view.half_life:
            data = add_drift_variance(smoothed_data, unsmoothed_data, model.config)
            sample, counts = unsmoothed_data.statistics, data.statistics.moments.counts
            lag_1 = smoothing.estimate_autocorrelations(
                sample.x, sample.groups, sample.moments.means
            )
            ratios = smoothing.compute_min_covariance_ratios(counts, lag_1, view.half_life)
            minimum = ratios * _compute_row_covariances(model.first_view, data.group_keys)
            data = replace(data, statistics=replace(data.statistics, min_covariance=minimum))
            # A mixture of few independent means would overfit, whatever its covariances.
            required_count = smoothing.compute_required_row_count(len(model.mean), view.half_life)
            components = 1 if np.median(counts) < required_count else model.config.components
            model = refit_view(model, data, replace(model.config, components=components), index)
    return model


def _compute_row_covariances(view: View, keys: Sequence[Key]) -> Floats:
    """Return the covariance (g, d, d) of each group's density, linearized in input units."""
    mixtures = [view.groups.get(key, view.pooled).mixture for key in keys]
    means, covariances = map(np.array, zip(*(m.compute_moments() for m in mixtures), strict=True))
    return covariances / (view.transform.compute_covariance_factors(means) if view.transform else 1)


def add_drift_variance(
    data: TrainingSet, unsmoothed_data: TrainingSet, config: ModelConfig
) -> TrainingSet:
    """Add to `data` the variance that the detector allows for drift in `unsmoothed_data`."""
    sample, keys = unsmoothed_data.statistics, unsmoothed_data.group_keys
    detector_class = get_detector_class(config)
    variances = detector_class.estimate_drift_variance(sample.x, sample.groups, len(keys))
    if variances is None:
        return data
    group_indices = {key: index for index, key in enumerate(keys)}
    variances = variances[[group_indices[key] for key in data.group_keys]]
    return replace(data, statistics=replace(data.statistics, drift_variance=variances))


def _fit_view(data: TrainingSet, config: ModelConfig) -> tuple[View, Estimate]:
    keys, d = data.group_keys, len(data.schema.feature_names)
    component_count = 1 if isinstance(config.components, str) else config.components
    if len(keys) * component_count * d**2 > MAX_MODEL_NUMBERS:
        raise Error(
            f"the model would hold more than the limit of {MAX_MODEL_NUMBERS:,} numbers (groups × "
            f"components × features² = {len(keys):,} × {component_count:,} × {d:,}²). "
            "Use fewer of one of them."
        )
    estimate = estimate_baselines(data.statistics, config)
    groups = dict(sorted(zip(keys, estimate.groups or [estimate.pooled], strict=True)))
    return View(estimate.pooled, {} if keys == [()] else groups, estimate.transform), estimate


def _fit_selection_view(
    data: TrainingSet, config: ModelConfig, selection: FeatureSelection, guard: View
) -> View:
    """Fit a view of the selected features. Its parameters for the others come from `guard`."""
    columns, rate = list(selection.columns), config.false_alarm_rate
    config = ModelConfig("diag", False, "kernel" if selection.widths else 1, selection.transform)
    config = replace(config, false_alarm_rate=rate, feature_selection=selection)
    statistics = data.statistics.select_columns(np.array(columns))
    view, _ = _fit_view(replace(data, statistics=statistics), config)

    def expand_baseline(key: Key, baseline: Baseline) -> Baseline:
        guard_mixture = guard.groups.get(key, guard.pooled).mixture
        return replace(baseline, mixture=baseline.mixture.embed_in(guard_mixture, columns))

    parameters = np.zeros((3, len(data.schema.feature_names)))
    parameters[:] = astuple(guard.transform)[:3] if guard.transform else 0
    parameters[:, columns] = astuple(view.transform) if view.transform else 0
    transform = Transform(*parameters) if parameters.any() else None
    groups = {key: expand_baseline(key, baseline) for key, baseline in view.groups.items()}
    return View(expand_baseline((), view.pooled), groups, transform, selection.columns)


def _fit_series_state(
    model: FittedModel, scan: ScanResult, sources: Sequence[Source]
) -> FittedModel:
    """Run the training rows through the detector. Keep its final state; refit smoothed views."""
    data = scan.training_set
    sample = TrainingSample(data.statistics.x, data.statistics.groups, data.group_keys)
    model = model.detector.prepare_model(sample)
    stage = SeriesStateStage(model.schema, model.is_timed, model, is_training=True)
    pipeline = replace(scan.pipeline, stages=(stage.process_batch,))
    for _ in stage.iter_training_passes(sample):
        reader = TrainingReader(pipeline, get_values=_get_smoothed_values)
        smoothed_data = reader.read(iter_inputs(pipeline, sources), scan.needs_sorting)
    model = refit_smoothed_views(model, smoothed_data, scan.training_set)
    return replace(model, series_state=stage.to_saved())


def _get_smoothed_values(batch: FeatureBatch) -> Floats:
    return batch.x if batch.temporal_features.smoothed is None else batch.temporal_features.smoothed
