"""JSON responses that report that they are incomplete or failed."""

import json

import pytest

from tests.support import write_file

START_SECONDS = 1772409600
SPIKE_MINUTE = 45
TRAINING_MINUTES, NEW_MINUTES = range(40), range(40, 50)


def get_value(name, minute):
    if name == "net":
        return 399 + minute % 3
    return 90 if minute == SPIKE_MINUTE else 18 + minute % 5


def save_prometheus(minutes, names=("cpu", "net"), **fields):
    result = [
        {
            "metric": {"__name__": name, "instance": "web-1"},
            "values": [[START_SECONDS + 60 * m, str(get_value(name, m))] for m in minutes],
        }
        for name in names
    ]
    document = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    return write_file("response.json", json.dumps(document | fields))


def save_cloudwatch(minutes, cpu_fields=None, **fields):
    results = [
        {
            "Id": name,
            "Label": name.upper(),
            "Timestamps": [f"2026-03-02T00:{minute:02}:00+00:00" for minute in reversed(minutes)],
            "Values": [get_value(name, minute) for minute in reversed(minutes)],
            "StatusCode": "Complete",
        }
        for name in ("cpu", "net")
    ]
    results[0] |= cpu_fields or {}
    return write_file(
        "response.json", json.dumps({"MetricDataResults": results, "Messages": []} | fields)
    )


def score_alerts(cli, path):
    result = cli(f"score {path} --state s.json --alerts --format jsonl -q")
    return result.err, [alert for alert in result.objects if "cpu=90" in json.dumps(alert)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"isPartial": True}, "isPartial: true"), ({"warnings": ["no store-b"]}, '"no store-b"')],
)
def test_a_partial_prometheus_response_warns_and_loses_no_anomaly(cli, fields, expected):
    cli(f"fit {save_prometheus(TRAINING_MINUTES)} --by instance")
    warnings, alerts = score_alerts(cli, save_prometheus(NEW_MINUTES, ["net"], **fields))
    assert warnings.count(expected) == 1 and not alerts
    warnings, alerts = score_alerts(cli, save_prometheus(NEW_MINUTES, isPartial=False))
    assert "incomplete" not in warnings
    assert len([alert for alert in alerts if alert["event"] == "opened"]) == 1


def test_a_paginated_response_warns_and_loses_no_anomaly(cli):
    assert "warning" not in cli(f"fit {save_cloudwatch(TRAINING_MINUTES)}").err
    first_page = save_cloudwatch(range(47, 50), {"StatusCode": "PartialData"}, NextToken="page-2")
    warnings, alerts = score_alerts(cli, first_page)
    assert 'NextToken: "page-2"' in warnings and '"PartialData" for cpu' in warnings
    assert not alerts
    _, alerts = score_alerts(cli, save_cloudwatch(range(40, 47)))
    assert len([alert for alert in alerts if alert["event"] == "opened"]) == 1


def test_a_forbidden_metric_is_named(cli):
    cli(f"fit {save_cloudwatch(TRAINING_MINUTES)}")
    forbidden = {"Timestamps": [], "Values": [], "StatusCode": "Forbidden"}
    result = cli(f"score {save_cloudwatch(NEW_MINUTES, forbidden)} --all -q")
    assert '"Forbidden" for cpu' in result.err and len(result.rows) == 10
    assert '"Forbidden" for cpu' in cli(f"score {save_cloudwatch([], forbidden)}", status=2).err


@pytest.mark.parametrize("is_top_level", [True, False])
def test_messages_are_quoted_and_the_points_are_read(cli, is_top_level):
    cli(f"fit {save_cloudwatch(TRAINING_MINUTES)}")
    fields = {"Messages": [{"Code": "ArithmeticError", "Value": "A divisor was 0"}]}
    path = save_cloudwatch(NEW_MINUTES, **(fields if is_top_level else {"cpu_fields": fields}))
    result = cli(f"score {path} -q")
    assert result.err.count("ArithmeticError") == 1 and "A divisor was 0" in result.err
    assert result.numbers == [6]


def test_messages_of_an_empty_result_are_not_data(cli):
    cli(f"fit {save_cloudwatch(TRAINING_MINUTES)}")
    path = save_cloudwatch([], MetricDataResults=[], Messages=[{"Code": "MaxMetricsExceeded"}])
    result = cli(f"score {path} --all")
    assert "MaxMetricsExceeded" in result.err and not result.rows


@pytest.mark.parametrize(
    "document",
    [
        {"messages": [{"errors": 1}, {"errors": 3}], "links": []},
        {"messages": [{"errors": "1", "host": "a"}, {"errors": "3", "host": "a"}]},
        [{"errors": count, "statusCode": "Forbidden", "warnings": ["x"]} for count in (1, 3)],
        [{"status": "error", "names": ["a", "b"], "errors": [1, 3]}],
        [{"names": ["a", "b"], "errors": ["1", "3"]}],
    ],
    ids=range(5),
)
def test_data_named_like_a_status_field_is_read(cli, document):
    result = cli(f"fit {write_file('d.json', json.dumps(document))} --format json")
    assert (result.json["features"], result.json["mu"]) == (["errors"], [2])
    assert "incomplete" not in result.err
