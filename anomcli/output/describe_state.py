"""The sections of `report --state`, shared by the terminal and the HTML page."""

from datetime import datetime

from anomcli.model.fitted import FittedModel
from anomcli.model.reasons import format_value_pairs
from anomcli.output.describe_report import Section, format_group_name
from anomcli.output.formatting import DisplayBlock, DisplayTable, format_number
from anomcli.reporting.state_report import ColumnValues, OpenIncident, StateReport

_MAX_MEMBERS_WITH_VALUES = 3


def build_state_sections(model: FittedModel, state: StateReport) -> list[Section]:
    return [
        Section("Open incidents", _build_incident_blocks(model, state)),
        Section("Checkpoints", [_build_checkpoints_block(state)]),
    ]


def _build_incident_blocks(model: FittedModel, state: StateReport) -> list[DisplayBlock]:
    if not state.tracks_incidents:
        return [f"{state.path} tracks no incidents. To track them, run score with --alerts."]
    as_of = f" as of {state.latest_time}" if state.latest_time else ""
    if not (incidents := state.incidents):
        return [f"No incident is open{as_of}."]
    show_file = len({incident.file for incident in incidents}) > 1
    rows = [
        [
            incident.id,
            _format_series(model, incident),
            _format_start(incident),
            f"{incident.file}: " * show_file + (incident.reason or incident.kind),
        ]
        for incident in incidents
    ]
    caption = f"{len(rows):,} open{as_of}. To accept one as normal, run score with --accept ID."
    headers = ["id", "series", "since", "reason"]
    blocks: list[DisplayBlock] = [DisplayTable("Open incidents", headers, "tttw", rows, caption)]
    blocks += [_describe_members(model, incident) for incident in incidents if incident.members]
    value_rows = [
        [incident.id, _format_series(model, series), values.column, *_format_values(model, values)]
        for incident in incidents
        for series in incident.members[:_MAX_MEMBERS_WITH_VALUES] or [incident]
        for values in series.values
    ]
    if value_rows:
        headers = ["id", "series", "column", "now", "before"]
        has_subset = any(len(i.members) > _MAX_MEMBERS_WITH_VALUES for i in incidents)
        caption = f"A group shows its {_MAX_MEMBERS_WITH_VALUES} worst series." * has_subset
        blocks.append(DisplayTable("Columns at fault", headers, "tttnn", value_rows, caption))
    return blocks


def _format_series(model: FittedModel, incident: OpenIncident) -> str:
    if incident.members:
        return f"{incident.series_count:,} series"
    if len(incident.key) != len(model.schema.by):  # A whole log, or a refit changed `--by`.
        return ", ".join(incident.key) or "all"
    return format_group_name(model, incident.key) or "all"


def _format_start(incident: OpenIncident) -> str:
    first = incident.first
    return first.time_text or (f"row {first.row_number:,}" if first.row_number else "unknown")


def _describe_members(model: FittedModel, group: OpenIncident) -> str:
    separator = "; " if len(group.members[0].key) > 1 else ", "
    names = separator.join(_format_series(model, member) for member in group.members)
    count_text = f"{len(group.members):,} of {group.series_count:,} series"
    return f"Group {group.id} has {count_text} still open: {names}."


def _format_values(model: FittedModel, values: ColumnValues) -> list[str]:
    if values.feature_index is None:
        return [format_number(values.now), format_number(values.before)]
    return [*format_value_pairs(model, [(values.feature_index, values.now, values.before)])[0]]


def _build_checkpoints_block(state: StateReport) -> DisplayBlock:
    rows = [
        [log.path, f"{log.row_count:,}", f"{log.offset:,}", _format_mtime(log.mtime)]
        for log in state.checkpoints
    ]
    caption = "The next run resumes after these rows."
    table = DisplayTable("Checkpoints", ["log", "rows", "bytes", "modified"], "wnnt", rows, caption)
    return table if rows else "No log has a checkpoint."


def _format_mtime(mtime: float) -> str:
    try:
        return f"{datetime.fromtimestamp(mtime).astimezone():%Y-%m-%d %H:%M %Z}"
    except OverflowError, OSError, ValueError:
        return ""
