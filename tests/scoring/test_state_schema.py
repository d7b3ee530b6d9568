"""The keys of the state file are a stored format, which renaming a field must not change."""

from msgspec import inspect, structs

from anomcli.scoring.state import State

# The keys of each class, under the path at which it first occurs.
EXPECTED_KEYS = {
    "$": "format version inputs alerts incidents warned waiting scored model memory",
    "$.inputs": "offset rows lines fingerprint inode modified names delimiter hashed "
    "last_line_hash path size rotated",
    "$.alerts": "open_incidents features series clocks model lifecycles groups resolved_groups",
    "$.alerts.open_incidents": "key kind id first last count worst_row worst tick "
    "muted_event muted has_record recorded_at paged_at paged",
    "$.alerts.open_incidents.first": "row time instant",
    "$.alerts.open_incidents.worst": "reason columns severity log_density view "
    "symptoms major_count",
    "$.alerts.series": "keys checksum arrays",
    "$.alerts.series.arrays": "dtype shape data compressed",
    "$.alerts.clocks": "logs arrived delivery",
    "$.alerts.clocks.logs": "number last idle stopped",
    "$.alerts.lifecycles": "faults retained excesses incident_id candidates flagged_times "
    "row_count quiet_count last_tick last_severity has_no_history is_refitted "
    "migrated_columns",
    "$.alerts.lifecycles.faults": "centre level above below mean_width before bounds value "
    "extremes deviation quiet_total periods rows_left is_accepted previous row_count return_count",
    "$.alerts.lifecycles.faults.periods": "count total squares has_changed",
    "$.alerts.lifecycles.excesses": "start duration low high",
    "$.alerts.groups": "incident symptoms severity members resolutions resolved_ids closes_at "
    "last_reason",
    "$.waiting": "columns samples rows since labels streams",
    "$.waiting.streams": "stream seen lost",
    "$.scored": "series features samples",
}


def iter_struct_keys(node, path, visited_classes):
    """Yield the path and the encoded keys of each new Struct class in a tree of inspected types."""
    if isinstance(node, inspect.StructType):
        if node.cls not in visited_classes:
            visited_classes.add(node.cls)
            yield path, " ".join(field.encode_name for field in node.fields)
            for field in node.fields:
                field_path = f"{path}.{field.encode_name}"
                yield from iter_struct_keys(field.type, field_path, visited_classes)
    elif isinstance(node, inspect.Type | tuple):
        for child in node if isinstance(node, tuple) else structs.astuple(node):
            yield from iter_struct_keys(child, path, visited_classes)


def test_the_stored_keys_are_unchanged():
    assert dict(iter_struct_keys(inspect.type_info(State), "$", set())) == EXPECTED_KEYS
