"""A model and a state of format 3, saved during a shared outage and a fault of one other host."""

import json
from pathlib import Path

from anomcli.json_file import serialize_json
from anomcli.model.file import load_model, save_model
from anomcli.scoring.state import _load_state
from tests.fixtures.generate_version_3 import (
    HOST_INDICES,
    MODEL_PATH,
    SAVED_STEP,
    STATE_PATH,
    generate_outage_rows,
)
from tests.model.test_file import contains_document
from tests.series import write_frame
from tests.stats.adaptive.support import DAY, HOUR, generate_hosts
from tests.support import read_model_json, write_file


def test_the_model_opens_whole():
    save_model(load_model(MODEL_PATH), Path("again.json"))
    assert contains_document(read_model_json("again.json"), read_model_json(MODEL_PATH))


def test_the_state_opens_whole():
    document = json.loads(serialize_json(_load_state(STATE_PATH, was_saved=True)))
    assert contains_document(document, read_model_json(STATE_PATH))


def test_the_group_and_the_anomaly_stay_open_until_they_recover(cli):
    write_file("state.json", STATE_PATH.read_bytes())
    tracker = read_model_json(STATE_PATH)["alerts"]
    (group,) = tracker["groups"]
    (anomaly,) = (incident for incident in tracker["open_incidents"] if incident["key"] == ["h3"])
    command = f"score log.csv -m {MODEL_PATH} --state state.json --alerts"
    outage_rows = generate_outage_rows(4 * HOUR, SAVED_STEP)
    write_frame(outage_rows, "log.csv")
    assert cli(command).rows == []
    normal_rows = generate_hosts(HOST_INDICES, DAY // 2, SAVED_STEP + 4 * HOUR)
    write_frame(outage_rows.vstack(normal_rows), "log.csv")
    records = cli(command).rows
    assert sorted((r["host"], r["id"], r["series_count"], r["resolution"]) for r in records) == [
        ("", group["incident"]["id"], "3", "recovered"),
        ("h3", anomaly["id"], "1", "recovered"),
    ]
