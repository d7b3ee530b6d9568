import pytest

import anomcli
from anomcli.alerting.evaluation import AlertEvaluator
from anomcli.alerting.events import Alert, AlertDetail, Incident, RowLocation
from anomcli.alerting.windows import IncidentWindows
from anomcli.api import get_result
from anomcli.frozen import replace
from anomcli.listener import Listener
from anomcli.pipeline.reading import Pipeline
from anomcli.readers.options import Source
from tests.alerting.logs import HEADER, format_time, make_fault, make_rows
from tests.support import write_csv

HOSTS = ["web-1", "web-2", "db-1", "db-2"]


def fit_model(**options):
    return anomcli.fit(write_csv("train.csv", make_rows(range(-400, 0), HOSTS), HEADER), **options)


def write_windows(pattern, column="host"):
    rows = [[pattern, format_time(110), format_time(115), "outage"]]
    return write_csv("known.csv", rows, f"{column},start,end,comment")


def write_spike(host):
    fault = make_fault(host, {range(112, 113): lambda c1, c2: (50, c2)})
    return write_csv("new.csv", make_rows(range(200), HOSTS, fault), HEADER)


def get_counts(metrics):
    return metrics.detected_count, len(metrics.windows), metrics.false_alert_count


def create_alert(event, key, minute):
    row_index = minute * len(HOSTS) + (HOSTS.index(key[0]) if key else 0)
    return Alert(event, Incident(key), RowLocation(), AlertDetail(), row_index)


@pytest.mark.parametrize(("minute", "expected"), [(112, (1, 1, 1)), (20, (0, 1, 2))])
def test_group_is_one_false_alert_unless_a_member_matches(minute, expected):
    fitted = get_result(fit_model(by="host")).fitted
    pipeline = replace(Pipeline.from_model(fitted, {}, Listener()), time_mode="all")
    with pipeline.open_input(Source(write_spike("none"))) as mapped_input:
        [(batch, _)] = pipeline.map_batches(mapped_input, len)
    windows = IncidentWindows("known", [format_time(110)], [format_time(115)], [("db-1",)])
    members = [create_alert("opened", (host,), minute) for host in HOSTS]
    others = [create_alert(event, ("db-2",), 150) for event in ("worsened", "reminder", "resolved")]
    evaluator = AlertEvaluator(windows)
    evaluator.add_batch(batch, members + others)
    page = create_alert("opened", (), minute)
    for alert in members:
        alert.group_page = page
    [metrics] = evaluator.compute_metrics([create_alert("reminder", ("db-1",), 0)])
    assert get_counts(metrics) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"), [("web-1", (0, 1, 1)), ("db-2", (1, 1, 0)), ("", (1, 1, 0))]
)
def test_silent_log_catches_only_the_windows_of_its_series(pattern, expected):
    logs = [
        write_csv("web.csv", make_rows(range(200), HOSTS[:2]), HEADER),
        write_csv("db.csv", make_rows([*range(100), *range(130, 200)], HOSTS[2:]), HEADER),
    ]
    report = fit_model(by="host").report(logs, windows=write_windows(pattern))
    assert get_counts(report.alert_metrics) == expected


@pytest.mark.parametrize(
    ("pattern", "group", "expected"),
    [
        ("web-*", None, (1, 1, 0)),
        ("db-?", None, (0, 1, 1)),
        ("web-*", "web-2", (1, 1, 0)),
        ("web-*", "db-1", (0, 0, 0)),
    ],
)
def test_window_patterns_select_series(pattern, group, expected):
    model = fit_model(by="host")
    report = model.report(write_spike("web-2"), windows=write_windows(pattern), group=group)
    assert get_counts(report.alert_metrics) == expected
    assert (report.alert_metrics.uncovered_count, report.warnings) == (0, [])


@pytest.mark.parametrize(("options", "column"), [({}, "host"), ({"by": "host"}, "hostname")])
def test_unused_series_column_warns_in_windows_and_fails_in_mute(options, column):
    model, data, windows = (
        fit_model(**options),
        write_spike("web-2"),
        write_windows("web-1", column),
    )
    message = f"known.csv: {column} cannot select series"
    assert any(message in warning for warning in model.report(data, windows=windows).warnings)
    with pytest.raises(anomcli.Error, match=message):
        model.report(data, mute=windows)
