from pathlib import Path

import numpy as np
import pytest

import anomcli
from anomcli.api import get_result
from anomcli.output.plots.scatter import draw_scatter
from anomcli.readers.text import lines
from anomcli.reporting import row_sample, traces
from tests.support import run_process, write_csv

FIT_OPTIONS = [{}, {"smooth": 6}, {"adaptive": True}, {"transform": True, "components": 2}]


def fit_and_trace(**options):
    model = anomcli.fit("train.csv", **options)
    return model, model.report("new.csv", traces=True).traces[0]


@pytest.mark.parametrize("options", [*FIT_OPTIONS, {"components": "kernel"}], ids=str)
def test_band_is_centred_on_the_expected_value_in_the_reason(host_files, options):
    model, trace = fit_and_trace(by="host", **options)
    worst_row = model.report("new.csv").worst_rows[0]
    _, value, low, expected, high = trace.values[trace.severity.argmax(), 0]
    reason_value = float(worst_row.reason.split("(expected ")[1].split()[0].strip(");"))
    assert trace.feature_indices[0] == 0 and expected == pytest.approx(reason_value, abs=0.6)
    assert not low <= value <= high
    assert trace.severity[0] < 1 and trace.severity[-1] < 1 and len(trace.severity) > 100


def test_the_band_follows_the_hour(host_files):
    _, trace = fit_and_trace(by="host,hour")
    afternoon = trace.positions % 86_400 >= 43_200
    np.testing.assert_allclose(trace.values[:, 0, 3], 60 + 20 * afternoon, atol=3)


@pytest.mark.parametrize("options", FIT_OPTIONS[:3], ids=str)
def test_single_feature_is_outside_the_band_only_when_flagged(host_files, options):
    model = anomcli.fit("train.csv", by="host", features="lat", **options)
    x = np.array(
        [line.split(",")[2] for line in Path("new.csv").read_text().split("\n")[1:-1]], float
    )
    model = model.tune("new.csv", x > 200)
    trace = model.report("new.csv", traces=True).traces[0]
    _, value, low, _, high = trace.values[:, 0].T
    outside, flagged = (value < low) | (value > high), trace.severity > 1
    assert outside.any() and (flagged >= outside).all() and (options or (flagged == outside).all())


@pytest.mark.parametrize("options", FIT_OPTIONS[:3], ids=str)
def test_report_is_independent_of_the_block_size(host_files, cli, monkeypatch, options):
    monkeypatch.setattr(row_sample, "_SAMPLE_SIZES", (100, 10, 5, 5))
    monkeypatch.setattr(traces, "_MAX_POINTS", 40)
    model, results = anomcli.fit("train.csv", by="host", **options), []
    model.save("model.json")
    for block_bytes in (1 << 20, 1_900):
        monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
        monkeypatch.setattr(lines, "_HEAD_BYTES", block_bytes)
        report = model.report("new.csv", traces=True)
        sample, trace_values = report.sample, [trace.values.ravel() for trace in report.traces]
        numbers = np.r_[
            sample.row_numbers,
            sample.uniform_mask,
            sample.top_features.ravel(),
            report.mean_shifts,
            *trace_values,
        ]
        results.append((numbers, cli("report new.csv").out))
    np.testing.assert_allclose(results[0][0], results[1][0], rtol=1e-9)
    assert results[0][1] == results[1][1]
    assert 100 <= len(report.sample.row_numbers) <= 115 and len(report.traces[0].positions) <= 41


def test_a_pipe_gives_the_same_plot_as_a_file(host_files, cli):
    cli("fit train.csv --by host")
    cli("report new.csv --plots file")
    result = run_process("report", "-", "--plots", "pipe", input=Path("new.csv").read_bytes())
    assert result.status == 0 and "standard input" in result.out
    assert Path("pipe/incidents.png").read_bytes() == Path("file/incidents.png").read_bytes()


def test_top_features_come_from_the_flagging_view():
    rng = np.random.default_rng(0)
    model = anomcli.fit(write_csv("train.csv", rng.normal(size=(3_000, 3))), smooth=20)
    report = model.report(
        write_csv("new.csv", rng.normal(size=(300, 3), loc=[0, 1.2, 0])), traces=True
    )
    assert np.mean(report.sample.top_features[report.sample.flagged, 0] == 1) > 0.95
    assert (
        report.traces[0].feature_indices[0] == 1 and "averaged" in report.traces[0].reason_template
    )


def test_trace_includes_the_opening_feature_and_the_worst_feature():
    rng = np.random.default_rng(0)
    model = anomcli.fit(write_csv("train.csv", rng.normal(size=(3_000, 3))), smooth=20)
    x = rng.normal(size=(200, 3))
    x[50:, 2] += 9
    x[150, 0] = 500
    assert model.report(write_csv("new.csv", x), traces=True).traces[0].feature_indices[:2] == [
        0,
        2,
    ]


@pytest.mark.parametrize("options", FIT_OPTIONS, ids=str)
def test_tolerance_widens_the_band(host_files, options):
    _, trace = fit_and_trace(by="host", tolerance="lat=90", **options)
    _, _, low, expected, high = trace.values[:, 0].T
    assert np.nanmin([expected - low, high - expected]) == pytest.approx(90)


@pytest.mark.parametrize(("tolerance", "has_boundary"), [((), True), ("lat=90", False)])
def test_scatter_has_no_boundary_under_a_tolerance(host_files, tolerance, has_boundary):
    model = anomcli.fit("train.csv", tolerance=tolerance)
    axes = draw_scatter(get_result(model).fitted, None).panels[0].axes[0]
    assert ("p(x) = ε" in axes.get_legend_handles_labels()[1]) == has_boundary
