import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import anomcli
from anomcli.api import get_result
from anomcli.frozen import replace
from anomcli.model.file import load_model
from anomcli.output.plots.scatter import draw_scatter
from anomcli.output.plots.timeline import draw_timeline
from tests.support import SAMPLES, generate_correlated_rows, write_csv, write_file

X = generate_correlated_rows(200, 2)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PROBE_HTML = """<iframe src="report.html" style="width: 360px" onload="
  const page = contentDocument;
  document.title = [
    [...page.querySelectorAll('.panels img')].filter(image => image.naturalWidth == 600).length,
    contentWindow.performance.getEntriesByType('resource').length,
    page.documentElement.scrollWidth <= 360,
    page.querySelectorAll('script, td b').length,
  ].join(' ')"></iframe>"""


def draw_scatter_axes(name):
    model = anomcli.load("model.json")
    return [
        panel.axes[0] for panel in draw_scatter(get_result(model).fitted, model.report(name)).panels
    ]


def count_points(axes):
    """Return the number of plotted points for each legend label."""
    return {points.get_label(): len(points.get_offsets()) for points in axes.collections}


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_browser_renders_the_plots_without_network_requests(cli, tmp_path):
    cli(f"fit {SAMPLES}/data.mat --names '<b>$x^$,<script>alert(1)</script>'")
    cli("tune")
    cli("report --html report.html")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/c"]
    probe = Path(write_file("probe.html", PROBE_HTML)).absolute().as_uri()
    dom = subprocess.run([*command, probe], capture_output=True, text=True, timeout=90).stdout
    assert "<title>6 0 true 0</title>" in dom
    page = Path("report.html").read_text()
    assert "&lt;b&gt;$x^$" in page and not re.search('(src|href)="(?!data:)', page)


@pytest.mark.parametrize(
    ("rows", "options", "new_rows"),
    [
        (X[:, :1], "", [[10], ["inf"], [None]]),
        (np.column_stack([X, X.sum(axis=1), np.zeros(200)]), "", [[10, 10, 20, 0], [1, 2, 3, 4]]),
        (np.exp(X), "--transform --components 2", [[1e4, 1e4]]),
        (
            [["ab"[index % 2], *row] for index, row in enumerate(X.tolist())],
            "--by c1",
            [["z", 0, 1e300]],
        ),
    ],
    ids=["one feature", "constant and related", "no flags", "unseen group"],
)
def test_degenerate_data_is_plotted(fit, cli, rows, options, new_rows):
    fit(rows, options)
    cli(f"report {write_csv('new.csv', new_rows)} --plots plots")
    plots = list(Path("plots").iterdir())
    assert len(plots) == 4
    assert all(imread(plot).std() > 0.02 for plot in plots)


def test_extreme_row_does_not_widen_the_scatter_axes(fit):
    fit(X)
    (axes,) = draw_scatter_axes(write_csv("new.csv", np.vstack([X, [1e9, 10]])))
    assert axes.get_xlim()[1] < 30


def test_boundary_is_where_the_density_equals_epsilon(square):
    (axes,) = draw_scatter_axes(write_csv("new.csv", [[0, 0], [5, 5], [-5, -5]]))
    radii = np.linalg.norm(axes.collections[-1].get_paths()[0].vertices, axis=1)
    log_epsilon = load_model(Path("model.json")).log_epsilon
    np.testing.assert_allclose(-np.log(2 * np.pi) - radii**2 / 2, log_epsilon, atol=0.01)


def test_no_boundary_is_drawn_through_more_than_two_features(fit):
    fit(generate_correlated_rows(200, 3))
    for axes in draw_scatter_axes("train.csv"):
        assert "p(x) = ε" not in axes.get_legend_handles_labels()[1]


@pytest.mark.parametrize("options", ["--adaptive", "--only-high c1"])
def test_no_boundary_is_drawn_where_there_is_no_fixed_one(fit, options):
    fit(X, options)
    (axes,) = draw_scatter_axes("train.csv")
    assert "p(x) = ε" not in axes.get_legend_handles_labels()[1]


def test_normal_rows_are_plotted_at_their_exact_values(fit):
    rng = np.random.default_rng(0)
    levels = rng.choice([31, 32, 33], 900, p=[0.1, 0.8, 0.1]) + rng.normal(0, 0.005, 900)
    fit(x := np.c_[levels, rng.normal(size=900)], "--false-alarm-rate 1e-6")
    (axes,) = draw_scatter_axes("train.csv")
    np.testing.assert_allclose(axes.collections[0].get_offsets(), x)


def test_missed_anomalies_and_false_alarms_are_marked(square):
    rows = [[0, 0, 0]] * 4 + [[0, 1, 1]] * 3 + [[5, 5, 0]] * 2 + [[-5, 5, 1]]
    (axes,) = draw_scatter_axes(write_csv("new.csv", rows, "c1,c2,label"))
    expected_counts = {"normal": 4, "missed anomaly": 3, "false alarm": 2, "caught anomaly": 1}
    assert expected_counts.items() <= count_points(axes).items()


def test_timeline_has_separate_axes_for_the_worst_series(fit):
    rows = [
        [f"h{index % 30}", *row]
        for index, row in enumerate(generate_correlated_rows(1_500, 2).tolist())
    ]
    fit(rows, "--by c1")
    report = anomcli.load("model.json").report(write_csv("new.csv", [*rows, ["h17", 99, 0]]))
    titles = [axes.get_title() for axes in draw_timeline(report, report.sample).panels[0].axes]
    assert len(titles) == 10 and "h17" in titles and titles[-1] == "21 other series"


def test_page_starts_with_the_metrics_and_incidents_of_the_data(cli):
    cli(f"fit {SAMPLES}/monday.csv")
    cli(f"tune {SAMPLES}/tuesday.csv")
    cli(f"report {SAMPLES}/tuesday.csv --from '2026-03-03 12:00' --html report.html")
    page = Path("report.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page)[0] == "Incidents" and "validation F1" not in page
    assert re.findall("</b> (.*)</li>", page)[:3] == ["F1 on validation data", "AP", "ROC AUC"]


def test_the_sample_keeps_the_worst_rows(square):
    x = np.random.default_rng(0).normal(size=(40_000, 2)).round(2)
    x[31_337] = 50
    report = anomcli.load("model.json").report(write_csv("a.csv", x))
    assert report.counts.row_count == 40_000 > 2 * len(report.sample.row_numbers)
    assert report.worst_rows[0].row_number == 31_338


@pytest.mark.parametrize("time", ["", "9999-12-31 00:00"])
def test_empty_and_out_of_range_times_are_plotted(fit, cli, time):
    fit([[f"2026-03-01 00:{index:02}", index % 7] for index in range(60)], header="time,x")
    cli(f"report {write_csv('new.csv', [[time, 900], [time, 3]], 'time,x')} --plots plots")
    assert imread("plots/timeline.png").std() > 0.02


def test_boundary_is_drawn_only_for_the_selected_features():
    fitted = get_result(anomcli.fit(generate_correlated_rows(200, 3))).fitted
    subset_view, guard_view = (
        replace(fitted.first_view, columns=(0, 1)),
        replace(fitted.first_view, is_guard=True),
    )
    fitted = replace(fitted, views=(subset_view, guard_view))
    assert fitted.full_view is guard_view
    panels = [panel.axes[0] for panel in draw_scatter(fitted, None).panels]
    with_boundary = [axes for axes in panels if "p(x) = ε" in axes.get_legend_handles_labels()[1]]
    assert [(axes.get_xlabel(), axes.get_ylabel()) for axes in with_boundary] == [("x1", "x2")]
