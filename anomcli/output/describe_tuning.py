"""Tables and sentences that describe a threshold sweep and a model search."""

from collections.abc import Sequence

import numpy as np

from anomcli.config import ModelConfig
from anomcli.errors import format_count
from anomcli.frozen import replace
from anomcli.model.fitted import FittedModel, Tuning
from anomcli.output.describe_model import describe_model, describe_threshold, format_metric_name
from anomcli.output.fit_options import format_fit_options
from anomcli.output.formatting import DisplayBlock, DisplayTable, format_epsilon, format_percent
from anomcli.stats.sweep import Confusion
from anomcli.tuning.search import Candidate

_FLAG_RATIOS = np.array([1 / 10, 1 / 4, 1 / 2, 3 / 4, 4 / 3, 2, 4, 10])
"""The table lists the thresholds that flag about these multiples of the best one's rows."""


def build_tuning_summary(model: FittedModel, candidates: Sequence[Candidate]) -> list[DisplayBlock]:
    assert model.tuning is not None
    blocks = [*build_sweep_blocks(model.tuning), describe_threshold(model)]
    if candidates:
        table = _build_search_table(candidates)
        return [table, _describe_refit(model), describe_model(model), *blocks]
    return blocks


def build_sweep_blocks(tuning: Tuning) -> list[DisplayBlock]:
    metric, beta, best_index = f"F{tuning.beta:g}", tuning.beta, tuning.best_index
    indices, rows = _select_sweep_rows(tuning), []
    for index in indices:
        confusion = tuning.get_confusion(index)
        scores = confusion.precision, confusion.recall, confusion.compute_f_score(beta)
        row = [format_epsilon(tuning.log_thresholds[index]), f"{confusion.flagged_count:,}"]
        rows.append([*row, *(f"{x:.3f}" for x in scores), "< chosen" * (index == best_index)])
    title = f"{metric} sweep, from strict to lenient"
    headers = ["ε", "flagged", "precision", "recall", metric, ""]
    caption = "Each training row was scored by a refit without it, so `score` flags fewer of them."
    confusion = tuning.confusion
    caption *= tuning.get_confusion(best_index) != replace(confusion, true_positive_weight=None)
    if (weight := confusion.true_positive_weight) is not None:
        caption += f" The table counts rows, but ε has the best weighted {metric}: it catches "
        caption += f"{format_percent(weight, confusion.anomaly_count)} of the anomalies' weight."
    return [
        DisplayTable(title, headers, "nnnnnt", rows, caption.strip(), indices.index(best_index)),
        build_confusion_table("Validation rows at the chosen ε", tuning.confusion),
        f"The best {format_metric_name(tuning)}, {confusion.compute_weighted_f_score(beta):.3f}, "
        "is optimistic, as ε was chosen on these rows. "
        f"Cross-validated, it is {tuning.cross_validated.compute_weighted_f_score(beta):.3f}. "
        f"Flagging everything gives {tuning.confusion.flag_all_rows().compute_f_score(beta):.3f}.",
    ]


def _select_sweep_rows(tuning: Tuning) -> list[int]:
    """Return the indices of thresholds that span the trade-off, including the best."""
    counts = np.array(tuning.flagged_counts)
    if len(counts) <= len(_FLAG_RATIOS) + 1:
        return list(range(len(counts)))
    targets = counts[tuning.best_index] * _FLAG_RATIOS
    nearest = np.abs(np.log1p(counts) - np.log1p(targets)[:, None]).argmin(axis=1)
    return sorted({*nearest.tolist(), tuning.best_index})


def build_confusion_table(title: str, confusion: Confusion) -> DisplayTable:
    rows = [
        ["anomaly", f"{confusion.true_positives:,}", f"{confusion.false_negatives:,}"],
        ["normal", f"{confusion.false_positives:,}", f"{confusion.true_negatives:,}"],
    ]
    caption = f"Precision {confusion.precision:.3f}, recall {confusion.recall:.3f}, "
    caption += f"F1 {confusion.compute_f_score():.3f}."
    return DisplayTable(title, ["labelled", "flagged", "passed"], "tnn", rows, caption)


def _describe_refit(model: FittedModel) -> str:
    text = f"To repeat it: `anomcli fit DATA {format_fit_options(model)}`, then run "
    if model.config.feature_selection:
        return f"{text}tune --search again, as only labels can choose the features and ε."
    return f"{text}tune again, as fit sets ε without labels."


def _build_search_table(candidates: Sequence[Candidate]) -> DisplayTable:
    rows = [
        [_format_config(c.config), f"{c.average_precision:.3f}", f"{c.auc:.3f}", ""]
        for c in candidates
    ]
    selected_row = [candidate.is_selected for candidate in candidates].index(True)
    rows[selected_row][-1] = "< chosen"
    caption = "The simplest that the labels cannot tell from the best is chosen."
    headers = ["fit options", "AP", "AUC", ""]
    return DisplayTable("Candidates, simplest first", headers, "wnnt", rows, caption, selected_row)


def _format_config(config: ModelConfig) -> str:
    if not (selection := config.feature_selection):
        return " ".join(config.list_options()) or "(none)"
    noun = "transformed feature" if selection.transform else "feature"
    features = format_count(len(selection.columns), noun)
    return f"({'a kernel' if selection.widths else 'one Gaussian'} on {features})"
