import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from tests.support import SAMPLES, write_csv


def write_labelled(name, row_count=400, seed=0, header="c1,c2,label"):
    rng = np.random.default_rng(seed)
    labels = (rng.random(row_count) < 0.1).astype(int)
    x = (rng.normal(size=(row_count, 2)) + 2.5 * labels[:, None]).round(1)  # Rounding makes ties.
    return write_csv(name, [[*row, y] for row, y in zip(x.tolist(), labels, strict=True)], header)


def test_metrics_of_several_files_match_scikit_learn(square, cli):
    files = f"{write_labelled('a.csv')} {write_labelled('b.csv', seed=1)}"
    data, scored = cli(f"report {files} --format json").json["data"], cli(f"score {files} --all")
    labels, severity = scored.column("label", int), scored.column("severity", float)
    assert data["labels"]["f1"] == pytest.approx(f1_score(labels, scored.flags))
    assert data["labels"]["auc"] == pytest.approx(roc_auc_score(labels, severity), abs=1e-3)
    precision = average_precision_score(labels, severity)
    assert data["labels"]["average_precision"] == pytest.approx(precision, abs=1e-3)
    worst = scored.rows[np.argmax(severity)]
    assert [data["worst_rows"][0][key] for key in ("file", "row")] == [
        worst["file"],
        int(worst["row"]),
    ]


def test_label_option_selects_the_column(square, cli, error):
    name = write_labelled("a.csv", header="c1,c2,status from ops")
    data = cli(f"report {name} --label 'status from ops' --format json").json["data"]
    assert data["labels"]["auc"] > 0.9
    assert "c1, c2, status from ops" in error(f"report {name} --label nothing")
    assert "as a feature" in error(f"report {name} --label c1")


def test_invalid_label_is_reported_and_other_rows_are_evaluated(square, cli):
    rows = [[0, 0, 0]] * 39_000 + [[9, 9, 1]] * 1_000
    rows[11_000] = [0, 0, "maybe"]
    result = cli(f"report {write_csv('a.csv', rows, 'c1,c2,label')} --format json", status=2)
    assert "11002" in result.err.replace(",", "") and "'maybe'" in result.err
    labels = result.json["data"]["labels"]
    assert (labels["true_negatives"], labels["true_positives"]) == (38_999, 1_000)


def test_labels_with_no_anomaly_give_no_f1(square, cli):
    name = write_csv("a.csv", [[0, 0, 0]] * 9 + [[9, 9, 0]], "c1,c2,label")
    assert "10% of its normal rows are flagged" in " ".join(cli(f"report {name}").out.split())
    assert cli(f"report {name} --format json").json["data"]["labels"]["auc"] is None


def test_earlier_uses_identify_training_and_validation_data(cli):
    def get_uses(data):
        return cli(f"report {data} --format json").json["data"]["earlier_uses"]

    cli(f"fit {write_labelled('train.csv')}")
    cli(f"tune {write_labelled('val.csv', seed=1)}")
    assert (get_uses(""), get_uses("val.csv")) == (["training"], ["validation"])
    assert get_uses(write_labelled("test.csv", seed=2)) == []
    assert "no held-out test" in " ".join(cli("report test.csv val.csv").out.split())
    assert get_uses(write_labelled("val.csv", row_count=300, seed=3)) == []
    cli(f"fit {SAMPLES}/data.mat")
    cli("tune")
    assert (get_uses(""), get_uses(f"{SAMPLES}/data.mat:Xval")) == (["training"], ["validation"])
    cli(f"fit {SAMPLES}/data.mat:Xval")
    assert (get_uses(""), get_uses(f"{SAMPLES}/data.mat:X")) == (["training"], [])
