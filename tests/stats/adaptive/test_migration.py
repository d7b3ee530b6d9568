"""A monitor whose model and state were saved in format 2, during an outage of host h0."""

import polars as pl
import pytest

from tests.series import replace_cells, write_frame
from tests.stats.adaptive.support import DAY, HOUR, TRAINING_ROWS, generate_hosts
from tests.support import ROOT, read_model_json, write_file

FIXTURES = ROOT / "tests" / "fixtures"
COMMAND = f"score log.csv -m {FIXTURES}/model-2-hosts.json --state state.json --alerts"
UPGRADE_STEP = TRAINING_ROWS + DAY + 6 * HOUR


@pytest.fixture
def incident_id():
    write_file("state.json", (FIXTURES / "state-2-hosts.json").read_bytes())
    (incident,) = read_model_json("state.json")["alerts"]["open_incidents"]
    return incident["id"]


def generate_rows_after_upgrade(row_count, outage_rows):
    """The outage of h0 lasts `outage_rows` more rows. Rows of h0 and h1 alternate."""
    frame = generate_hosts([0, 1], row_count, UPGRADE_STEP)
    return replace_cells(frame, range(0, 2 * outage_rows, 2), "latency", pl.col("latency") + 60)


def test_upgrade_continues_open_incident_without_burst(cli, incident_id):
    frame = generate_rows_after_upgrade(7 * DAY, HOUR)
    write_frame(frame[: 2 * HOUR], "log.csv")
    assert cli(COMMAND).rows == []
    assert read_model_json("state.json")["version"] == 3
    write_frame(frame[: 2 * DAY], "log.csv")
    assert [(row["id"], row["event"]) for row in cli(COMMAND).rows] == [(incident_id, "resolved")]
    write_frame(frame, "log.csv")
    assert cli(COMMAND).column("event").count("opened") <= 1  # The noise has one value of 4σ.
    assert cli(COMMAND).rows == []


@pytest.mark.usefixtures("incident_id")
@pytest.mark.parametrize("first_step", [0, HOUR - 3])
@pytest.mark.parametrize("column", ["latency", "memory"])
def test_upgrade_alerts_on_outage_in_first_hour(cli, first_step, column):
    indices = range(2 * first_step + 1, 2 * HOUR, 2)
    frame = generate_rows_after_upgrade(HOUR, HOUR)
    write_frame(replace_cells(frame, indices, column, pl.col(column) + 20), "log.csv")
    (alert,) = cli(COMMAND).rows
    assert (alert["event"], alert["host"], int(alert["row"])) == ("opened", "h1", indices[0] + 1)
    assert alert["reason"].startswith(f"{column}=")


def test_model_without_state_flags_only_a_spike(cli):
    frame = replace_cells(generate_hosts([0, 1], 7 * DAY, TRAINING_ROWS), [4], "latency", 60)
    result = cli(f"score {write_frame(frame, 'log.csv')} -m {FIXTURES}/model-2-hosts.json")
    assert result.numbers == [5]
