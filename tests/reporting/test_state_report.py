import fcntl
from pathlib import Path

import numpy as np
import pytest

from tests.support import write_csv, write_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
HOSTS = ["[bold]<b>a</b>", "b", "c", "d", "e"]


def write_hosts(name, steps, fault_starts, header="time,host,lat,thr"):
    """`fault_starts` maps a host to the step from which its latency is 250 instead of 50."""
    rng, rows = np.random.default_rng(steps[0]), []
    for step in steps:
        time = np.datetime64("2026-03-01T00:00:00") + np.timedelta64(10 * step, "m")
        for host in HOSTS:
            latency = 50 + 200 * (step >= fault_starts.get(host, np.inf)) + rng.uniform(-2, 2)
            rows.append([time, host, round(latency, 3), round(rng.uniform(280, 320), 3)])
    return write_csv(name, rows, header)


@pytest.fixture
def run_monitor(cli):
    def invoke(fault_starts, score_options="--alerts", fit_options=""):
        cli(f"fit {write_hosts('train.csv', range(432), {})} --by host {fit_options}")
        write_hosts("log.csv", range(432, 462), fault_starts)
        return cli(f"score log.csv --state state.json {score_options}")

    return invoke


def list_incidents(cli, options=""):
    return cli(f"report --state state.json --format json {options}").json["state"]["open_incidents"]


@pytest.mark.parametrize("fit_options", ["", "--adaptive", "--adaptive --transform"])
def test_lists_an_open_incident_with_its_values(cli, run_monitor, fit_options):
    records = run_monitor({"b": 450}, fit_options=fit_options).out
    document = cli("report --state state.json --format json").json
    (incident,), (checkpoint,) = (document["state"][k] for k in ("open_incidents", "checkpoints"))
    assert document["data"] is None and incident["id"] in records
    assert (incident["key"], incident["first_time"]) == (["b"], "2026-03-04T03:00:00")
    expected = {"column": "lat", "now": 250, "before": 50}
    assert incident["values"][0] == pytest.approx(expected, abs=3)
    assert (checkpoint["rows"], checkpoint["offset"]) == (150, Path("log.csv").stat().st_size)


def test_needs_no_lock_or_data_and_changes_nothing(cli, run_monitor):
    run_monitor({"b": 450})
    Path("train.csv").unlink()
    Path("log.csv").unlink()
    contents = {path: path.read_bytes() for path in Path().iterdir()}
    with Path("state.json.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        output = cli("report --state state.json").out
    assert output.startswith("Open incidents") and max(map(len, output.splitlines())) <= 80
    assert contents == {path: path.read_bytes() for path in Path().iterdir()}


def test_group_hides_only_the_members_without_records(cli, run_monitor):
    run_monitor({"b": 449, "c": 450, "d": 450, "e": 450})
    group, first = list_incidents(cli)
    assert (group["key"], group["series_count"], first["key"]) == ([], 4, ["b"])
    assert sorted(member["key"][0] for member in group["members"]) == list("bcde")
    assert "4 of 4 series" in cli("report --state state.json").out


def test_muted_incident_is_not_listed(cli, run_monitor):
    write_file("mute.csv", "host,start,end\nb,2026-03-04T02:00:00,\n")
    run_monitor({"b": 450, "c": 450}, "--alerts --mute mute.csv")
    assert [incident["key"] for incident in list_incidents(cli)] == [["c"]]


def test_lists_the_trackers_of_incidents_mode(cli, run_monitor):
    run_monitor({"b": 450}, "--incidents")
    (incident,) = list_incidents(cli)
    assert incident["key"] == ["b"] and incident["file"].endswith("log.csv")


@pytest.mark.parametrize(
    ("score_options", "expected"),
    [("", "tracks no incidents"), ("--alerts", "No incident is open")],
)
def test_distinguishes_untracked_from_none_open(cli, run_monitor, score_options, expected):
    run_monitor({}, score_options)
    assert expected in cli("report --state state.json").out


@pytest.mark.parametrize("header", ["time,host,thr,lat", "time,host,x,y"])
def test_values_keep_their_column_after_a_refit(cli, run_monitor, header):
    run_monitor({"b": 450}, fit_options="--adaptive")
    cli(f"fit {write_hosts('train.csv', range(432), {}, header)} --adaptive --by host --transform")
    expected = {"column": "lat", "now": 250, "before": 50}
    assert list_incidents(cli)[0]["values"][0] == pytest.approx(expected, abs=3)
    assert "lat" in cli("report --state state.json").out


@pytest.mark.parametrize(
    ("model", "state", "key"), [("1-plain", "1", []), ("2-hosts", "2-hosts", ["h0"])]
)
def test_reads_released_formats(cli, model, state, key):
    command = f"report -m {FIXTURES}/model-{model}.json --state {FIXTURES}/state-{state}.json"
    (incident,) = cli(f"{command} --format json").json["state"]["open_incidents"]
    assert incident["key"] == key and incident["id"] and incident["id"] in cli(command).out


def test_series_names_are_not_markup(cli, run_monitor):
    run_monitor({HOSTS[0]: 450})
    assert HOSTS[0] in cli("report --state state.json --html page.html").out
    assert "[bold]&lt;b&gt;a&lt;/b&gt;" in Path("page.html").read_text()


def test_state_precedes_the_sections_of_data(cli, run_monitor):
    run_monitor({"b": 450})
    output = cli("report log.csv --state state.json").out
    assert output.startswith("Open incidents") and "Worst rows" in output


def test_rejects_unusable_files_and_options(run_monitor, error):
    run_monitor({})
    write_file("cut.json", Path("state.json").read_text()[:200])
    write_file("empty.json", "")
    assert "missing.json does not exist" in error("report --state missing.json")
    for name in ("cut.json", "empty.json", "model.json", "log.csv"):
        assert f"{name} is not a usable state file" in error(f"report --state {name}")
    assert "also an input" in error("report --state state.json --html state.json")
    assert "apply to DATA" in error("report --state state.json --group b")
    assert "needs DATA" in error("report --state state.json --plots plots")
