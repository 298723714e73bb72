"""Effect plots and the report."""

import hashlib
import html
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from effect_models import BINARY, STEP_TERMS, attach_statistics, make_loan_model, make_loan_rows
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright
from random_models import make_random_model, make_random_rows, wrap_in_estimator
from runners import require_tool
from sklearn.metrics import roc_auc_score

import terseboost
from terseboost import (
    AdaBoostMHClassifier,
    SparseBoostClassifier,
    SparseBoostRegressor,
    TerseClassifier,
    TerseRegressor,
    load,
    plots,
)
from terseboost._inspection.effects import get_effects
from terseboost._inspection.evaluation import evaluate_estimator
from terseboost._inspection.evaluation_data import read_evaluation_data
from terseboost._inspection.metric_plots import iter_metric_plots
from terseboost._inspection.report import render_report
from terseboost._model.survival import BaselineHazard


def create_axes():
    return matplotlib.figure.Figure().subplots()


def test_step_in_long_tail_is_drawn_at_threshold():
    X = pd.DataFrame({"x": np.random.default_rng(0).lognormal(2.2, 0.6, 5000)})
    assert 0 < (X.x >= 50).mean() < 0.005
    model = AdaBoostMHClassifier(learner="stump", n_estimators=1, early_stopping=False)
    model.fit(X, X.x >= 50)
    x, effect = plots.effect(model, X, "x", ax=create_axes()).lines[0].get_data()
    [condition] = model.model_.terms[0].conditions
    step_index = np.argmax(effect > effect.mean())
    assert_allclose(x[step_index - 1 : step_index + 1], condition.threshold, rtol=1e-14)
    assert 45 < x[step_index] < x[-1] - 4 < 55


@pytest.mark.parametrize("task", ["binary", "log"])
def test_effect_matches_partial_dependence_including_missing(task):
    model = wrap_in_estimator(make_random_model(1, task))
    X = make_random_rows(1, 60)

    def compute_mean_scores(values):
        rows = pd.concat([X] * len(values)).assign(size=np.repeat(values, len(X)))
        return model._compute_scores(rows).reshape(len(values), -1).mean(axis=1)

    ax = plots.effect(model, X, "size", ax=create_axes())
    midpoints = np.arange(-2.05, 2, 0.1)
    (x, effect), (_, zero_line) = (line.get_data() for line in ax.lines)
    [(position, missing_effect)] = ax.collections[0].get_offsets()
    effect, missing_effect, zero_line = (
        np.log(values) if task == "log" else values
        for values in (effect, missing_effect, zero_line)
    )
    average = compute_mean_scores(X["size"].to_numpy()).mean()
    assert_allclose(zero_line, 0)
    assert_allclose(effect, compute_mean_scores(x) - average, atol=1e-12)
    assert_allclose(
        np.interp(midpoints, x, effect), compute_mean_scores(midpoints) - average, atol=0.002
    )
    assert missing_effect == pytest.approx(compute_mean_scores([np.nan])[0] - average)
    assert (ax.get_xticks()[-1], ax.get_xticklabels()[-1].get_text()) == (position, "missing")


def test_two_feature_effect_includes_missing_cells():
    model = wrap_in_estimator(make_random_model(2, "binary"))
    X = make_random_rows(2, 60)
    ax = plots.effect(model, X, ["shop", "flag"], ax=create_axes())
    shops = [label.get_text() for label in ax.get_xticklabels()]
    assert sorted(shops) == ["11", "13", "7", "missing"]
    expected = np.array(
        [
            [
                model._compute_scores(
                    X.assign(shop=float(shop.replace("missing", "nan")), flag=flag)
                ).mean()
                for shop in shops
            ]
            for flag in (0.0, 1.0, np.nan)
        ]
    )
    actual = ax.collections[0].get_array()
    assert_allclose(actual - actual[0, 0], expected - expected[0, 0], atol=1e-12)


def test_density_is_proportional_to_row_counts():
    X = pd.DataFrame({"x": np.repeat([1.0, 2.0, 5.0, np.nan], [40, 10, 20, 30])})
    model = SparseBoostRegressor(alpha=0.01).fit(X, X.x.fillna(0))
    x, height = (
        plots.effect(model, X, "x", ax=create_axes()).collections[-1].get_paths()[0].vertices.T
    )
    bar_heights = [height[np.abs(x - position) < 0.2].max() for position in (1, 2, 5, x.max())]
    assert_allclose(bar_heights / bar_heights[0], [1, 0.25, 0.5, 0.75])


@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, -1.7e308, 0.0, 1.0, 1.7e308, np.nan],
        np.array(["0001-01-01", "2020-01-01", "2021-01-01", "9999-12-31", "NaT"], "M8[s]"),
        np.array(["2020-01-01", "NaT"], "M8[s]"),
    ],
)
def test_extreme_sentinel_values_are_plottable(values):
    X = pd.DataFrame({"x": np.resize(values, 60), "other": np.arange(60.0)})
    model = AdaBoostMHClassifier(n_estimators=9, early_stopping=False).fit(X, X.other % 2)
    for features in "x", ["x", "other"]:
        ax = plots.effect(model, X, features, ax=create_axes())
        ax.figure.draw_without_rendering()
        assert ax.get_xticklabels()[-1].get_text() == "missing"


def read_captions(path):
    return re.findall("<figcaption>(.*?)</figcaption>", Path(path).read_text(encoding="utf-8"))


def read_headings(page):
    return re.findall("<h2>(.*?)<", page)


def read_overview(page):
    return html.unescape(page[page.index("<header>") : page.index("</header>")])


def test_report_opens_with_positive_class_threshold_and_drift():
    outputs = replace(BINARY, positive_index=0, threshold=0.7)
    estimator = attach_statistics(make_loan_model(STEP_TERMS[:2], outputs), make_loan_rows())
    X = make_loan_rows(1).assign(age=lambda frame: frame.age // 2)
    probabilities = estimator.predict_proba(X)[:, 0]
    is_churned = np.random.default_rng(0).random(len(X)) < probabilities
    y = np.where(is_churned, "churned", "stayed")
    page = render_report(estimator, X[["age", "late"]], y, None, sources={"Its SHA-256": "abc"})

    overview = read_overview(page)
    assert "uses 2 features to predict the probability that status is 'churned'" in overview
    assert f"{roc_auc_score(is_churned, probabilities):.1%} of the time" in overview
    flagged_share = (probabilities >= 0.7).mean()
    assert f"'churned' from a probability of 0.7, which flags {flagged_share:.1%}" in overview
    assert "drifted from the training rows in the score and age." in overview
    headings = read_headings(page)
    assert headings[:5] == ["Effects", "Performance", "Scorecard", "Drift", "Reasons"]
    assert headings[-1] == "Settings"
    assert page.index("Its SHA-256: abc") > page.index("<h2>Settings")
    assert all(text in page for text in ("90% band", "observed", "WoE"))
    # The youngest rows are the most likely to churn, so age raises their score.
    highest_row = re.search("highest</td>(.*?)</tr>", page, re.S)[1]
    prediction, raised, lowered = re.findall('">(.*?)</td>', highest_row, re.S)
    assert prediction == f"{probabilities.max():.1%} for churned"
    assert re.match(r"age = [12]?\d \(\+0\.\d+\)", raised)
    assert not lowered


def test_survival_report_has_curves_and_concordance():
    times = np.arange(1.0, 9)
    model = make_loan_model(STEP_TERMS[:1], baseline_hazard=BaselineHazard(times, times / 4))
    X = make_loan_rows()
    estimator = attach_statistics(model, X)
    event_times = np.random.default_rng(0).exponential(4 / np.exp(estimator.predict(X)))
    y = pd.DataFrame({"event": event_times <= 8, "time": np.ceil(event_times.clip(0, 8))})
    page = render_report(estimator, X, y, None)
    concordance = evaluate_estimator(estimator, X, y)["concordance"]
    assert f"{concordance:.1%} of the time (concordance index)" in read_overview(page)
    for text in "Kaplan-Meier (solid)", "Predicted survival<", "hazard ratio", "<h2>Scorecard":
        assert text in page


def test_large_model_report_states_unexplained_share(monkeypatch):
    monkeypatch.setattr("terseboost._inspection.report_effects._MAX_COMPLETE_EFFECTS", 3)
    monkeypatch.setattr("terseboost._inspection.report_effects._TRUNCATED_EFFECTS", 1)
    X = make_loan_rows()
    estimator = attach_statistics(make_loan_model(), X)
    page = render_report(estimator, None, None, None)
    scores = estimator.predict(X)
    expected = np.var(scores - get_effects(estimator)[0].evaluate(X)) / scores.var()
    assert f"leave {expected:.0%} of the score's variance unexplained" in read_overview(page)
    assert page.count('class="card"') == 1


@pytest.mark.filterwarnings("ignore:.*has no terms")
def test_report_sections_depend_on_task_and_arguments(numeric_data, tmp_path):
    X = numeric_data[0][:, :2]
    y = numeric_data[1]
    path = tmp_path / "report.html"
    labels = np.c_[y == 0, y == 2]
    values = np.c_[y, np.where(y == 1, np.nan, X[:, 1])]
    for model, rows, targets, caption in [
        (
            AdaBoostMHClassifier(n_estimators=12, early_stopping=False),
            X,
            y,
            "ROC curves, each against the rest",
        ),
        (
            SparseBoostClassifier(alpha=0.01),
            sp.csr_array(X),
            labels,
            "ROC curves, each against the rest",
        ),
        (SparseBoostRegressor(alpha=0.01), X, values, "Residuals of y1 against predictions"),
        (TerseRegressor(), 0 * X, y, "Distribution of the residuals"),
    ]:
        model.fit(rows, targets).report(path, rows, targets, sample_weight=np.arange(300) % 3)
        assert caption in read_captions(path)
        has_chart = any(caption.startswith("x0: ") for caption in read_captions(path))
        assert has_chart == bool(model.size_.terms)

    model = TerseClassifier(max_terms=3).fit(X, y > 0).without_terms([2])
    for rows, headings in (None, []), (X[:1], ["Reasons"]):
        model.report(path, rows)
        page = path.read_text(encoding="utf-8")
        assert [
            name for name in read_headings(page) if name in ("Performance", "Reasons")
        ] == headings
        assert "It was edited after its fit" in page
        assert "Loss against size" not in page
    with pytest.raises(ValueError, match="Pass X too"):
        model.report(path, y=y)


def test_count_and_quantile_plots_match_expected_data():
    def iter_plot_data(task, scores, y, weights):
        model = make_random_model(0, task, ())
        data = read_evaluation_data(model, {}, np.array(scores), y, weights)
        for title, draw in iter_metric_plots(model, data, {}):
            ax = create_axes()
            draw(ax=ax)
            yield title, ax.lines[0].get_xydata()

    actual = dict(iter_plot_data("log", np.log([[2.0], [1.0], [9.0]]), [3, 1, 5], [1.0, 3.0, 0.0]))
    assert_allclose(actual["Lorenz curve"], [[0, 0], [0.75, 0.5], [1, 1]])
    assert_allclose(actual["Residuals against predictions"], [[1, 0], [2, 1]], atol=1e-12)
    actual = dict(iter_plot_data("quantile", [[0.0, 1, 2], [3, 2, 6]], [1, 1], [1.0, 1.0]))
    assert_allclose(actual["Quantiles and actual values"], [[1, 0], [4, 3]])


def test_report_supports_version_1_file(tmp_path):
    saved_directory = Path(__file__).parent / "saved" / "0.1.0"
    X = pd.DataFrame(json.loads((saved_directory / "expected.json").read_text())["rows"])
    load(saved_directory / "v1-terse-regressor.json").report(
        tmp_path / "r.html", X.astype({"day": "M8[us]"})
    )
    assert "from the mean of these rows" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_cli_reasons_match_python_api(run_cli, clean_frame):
    clean_frame.rename(columns={"price": "=price"}).to_csv("t.csv", index=False)
    run_cli("fit t.csv --target label -o m.json")
    X = clean_frame.rename(columns={"price": "=price"})
    expected = load("m.json").reasons(X, top=4, toward="no")
    actual = pd.read_csv(io.StringIO(run_cli("predict m.json t.csv --reasons 4 --toward no").out))
    names = [
        [{"=price": "'=price", None: ""}.get(name, name) for name in row]
        for row in expected.features
    ]
    assert actual.filter(like="reason_").fillna("").to_numpy().tolist() == names
    assert {"'=price", ""} < set(np.ravel(names))
    assert_allclose(actual.filter(like="effect_"), expected.values)
    assert "Add --reasons" in run_cli("predict m.json t.csv --toward no", 1).err


def test_report_renders_and_filters_in_browser(run_cli, clean_frame, tmp_path):
    require_tool(browser_path := shutil.which("chromium"), "chromium")
    injected_name = "</td><script>document.title='run'</script>$"
    clean_frame.rename(columns={"town": injected_name}).to_csv("t.csv", index=False)
    run_cli("fit t.csv --target label -o m.json")
    run_cli("report m.json t.csv -o report.html")
    events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)
        page = browser.new_page(viewport={"width": 360, "height": 700})
        for event in "pageerror", "console", "request":
            page.on(event, lambda payload: events.append(getattr(payload, "url", str(payload))))
        url = (tmp_path / "report.html").as_uri()
        page.goto(url)
        text = page.inner_text("body")
        assert page.title() == "m.json"
        assert f"{injected_name}: " in text
        assert hashlib.sha256(Path("m.json").read_bytes()).hexdigest() in text
        for expected_text in (
            terseboost.__version__,
            "log loss",
            "ROC curve",
            "Calibration",
            "Thresholds",
        ):
            assert expected_text in text
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        rows = page.locator("section:has(search) tbody tr:visible")
        n_rows = rows.count()
        n_matching = rows.filter(has_text=injected_name).count()
        page.fill("input", "<SCRIPT>")
        assert 0 < rows.count() == n_matching < n_rows
        page.emulate_media(media="print")  # printing ignores the search filter
        assert rows.count() == n_rows
    assert [event for event in events if not event.startswith("data:")] == [url]
