"""`bgmix fit`, its files, and its report in a browser."""

import csv
import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import reference_mixture as reference
from harness import run_bgmix
from PIL import Image
from playwright.sync_api import sync_playwright

from bgmix import fit_mixture
from bgmix.mixture.report import Report
from bgmix.mixture.report.experiments import Experiments
from bgmix.settings.fit import PLOTS

ROOT = Path(__file__).parents[2]
POINTS, _ = reference.generate_clusters(120, 3, 2, seed=1, separation=6)
HEADINGS = ["=1+1", "<script>document.title='run'</script>", r"$\cost$ 門"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*HEADINGS, "class"], *([*row, "@home"] for row in POINTS)])
    return "t.csv"


def run_fit(*arguments):
    """Return the exit status, the standard output, and the lines of standard error."""
    status, output, errors = run_bgmix("fit", *arguments)
    return status, output, errors.splitlines()


def test_json_keys_and_plot_names_are_stable(table):
    result = json.loads(run_fit(table, "--components", "1", "--model", "EII", "--json")[1])
    assert " ".join(result) == (
        "model components log_likelihood bic icl parameters converged iterations criterion rows columns weights means "
        "covariances log_likelihoods noise_weight bic_table icl_table notes warnings"
    )
    assert PLOTS == ("bic", "classification", "uncertainty", "likelihood", "paths", "iterations", "density", "kmeans")


def test_components_and_model_are_read_from_a_config_file(table):
    Path("fit.toml").write_text('components = 3\nmodel = "diag"\nnoise = true\nstarts = 1\n')
    result = run_bgmix("fit", table, "--config", "fit.toml", "--json").summary
    assert (result["model"], result["components"], result["noise_weight"] > 0) == ("VVI", 3, True)
    assert run_bgmix("fit", table, "--config", "fit.toml", "--components", 1, "--json").summary["components"] == 1


@pytest.mark.parametrize("option", [None, "--config", "--init", "--columns", "--model", "--out", "--plots", "--report"])
def test_a_password_in_a_misplaced_url_is_redacted(table, option):
    url = "rtsp://admin:Xy7secret@127.0.0.1/live"
    outcome = run_bgmix("fit", *([table, option, url] if option else [url]))
    assert outcome.status and "Xy7secret" not in outcome.out + outcome.err


def test_skip_lines_excludes_a_footer(table):
    Path(table).write_text("x,y\n1.5,2\n3,4.5\n2,9\n7,1\nerror,timeout\nSource: a survey\n")
    assert run_bgmix("fit", table).is_one_line(1, "line 6", "--skip-lines 6")
    assert run_bgmix("fit", table, "--skip-lines", "6-99", "--json").summary["rows"] == 4


def test_json_equals_the_library_result(table):
    status, output, messages = run_fit(table, "--json")
    result = json.loads(output)
    expected = fit_mixture(POINTS)
    assert (status, messages) == (0, ["bgmix: note: column 'class' is excluded: it holds no numbers"])
    assert (result["model"], result["components"], result["bic"]) == (expected.model, 2, expected.bic)
    assert result["columns"] == HEADINGS
    assert result["bic_table"][expected.model]["2"] == expected.bic
    assert "NaN" not in output

    Path("start.json").write_text(output)
    resumed = json.loads(run_fit(table, "--init", "start.json", "--model", expected.model, "--json")[1])
    assert resumed["bic"] == pytest.approx(expected.bic, abs=1e-3)
    assert resumed["iterations"] <= 3


def test_the_summary_names_the_model_and_its_warnings(table):
    status, output, messages = run_fit(
        table, "--model", "full", "--components", "4", "--max-iterations", "2", "--columns", "1,2"
    )
    assert status == 0
    assert output.startswith("Model VVV with 4 components, for 120 rows of 2 columns\n")
    assert messages == ["bgmix: warning: EM had not converged after 2 iterations; raise --max-iterations"]


def test_rows_are_written_back_with_formulas_escaped(table):
    assert run_fit(table, "--components", "2", "--out", "o.csv")[0] == 0
    header, *rows = csv.reader(Path("o.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["'=1+1", *HEADINGS[1:], "class", "fit_class", "fit_uncertainty"]
    assert np.array_equal([[float(cell) for cell in row[:3]] for row in rows], POINTS)
    assert {row[3] for row in rows} == {"'@home"}
    assert [int(row[4]) for row in rows] == fit_mixture(POINTS, 2).classification.tolist()


def test_a_written_table_keeps_its_format_and_its_incomplete_rows(table):
    Path(table).write_text("\ufeffé;n\n1,5;a\n;b\n2,5;c\n9;d\n", encoding="utf-8")
    assert run_fit(table, "--drop-missing", "--out", "o.csv")[0] == 0
    written = "\ufeffé;n;class;uncertainty\n1,5;a;1;0,0000\n;b;;\n2,5;c;1;0,0000\n9;d;1;0,0000\n"
    assert Path("o.csv").read_text(encoding="utf-8") == written


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        ("none.csv", 1, "cannot read none.csv: No such file"),
        ("t.csv --out old.csv", 1, "old.csv exists; pass --overwrite"),
        ("t.csv --out t.csv --overwrite", 2, "would write over the input"),
        ("t.csv --delimiter ab", 2, "--delimiter must be"),
        ("t.csv --out a.xlsx", 2, "name it a.csv"),
        ("t.csv --columns height", 2, "'height' matches 0 columns"),
        ("t.csv --skip-lines 0", 2, "--skip-lines must be"),
        ("t.csv --components x", 2, "components must be"),
        ("t.csv --init old.csv", 2, "old.csv is not JSON"),
        ("t.csv --columns 1,2 --components 100", 1, "t.csv: too few rows: 120"),
        ("old.csv", 1, "old.csv: 'b' is constant"),
    ],
)
def test_errors_are_one_line_and_change_no_file(table, arguments, expected_status, message):
    Path("old.csv").write_text("a,b\n5,1\n3,1\n9,1\n4,1\n")
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    status, output, messages = run_fit(*arguments.split())
    assert (status, output, len(messages)) == (expected_status, "", 1)
    assert message in messages[0]
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_files


def test_the_report_in_a_browser(table, program):
    chromium = program("chromium")
    result = json.loads(run_fit(table, "--report", "r.html", "--noise", "--json")[1])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requested_urls = []
        errors = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(Path("r.html").resolve().as_uri())
        assert page.title() == "bgmix fit: t.csv"
        assert page.locator("#components th").all_inner_texts()[3:] == HEADINGS
        assert page.locator("#bic .selected").inner_text() == f"{result['bic']:.1f}"
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 500).length") == len(PLOTS)
        assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]
        assert not errors


def test_every_plot_can_be_drawn_for_one_short_column():
    report = Report(fit_mixture([1.0, 2.0, 4.0]))
    captions = {name: report.plot(name, "svg")[1] for name in PLOTS}
    assert "too few rows" in captions["density"]


def test_experiments_use_disjoint_rows_and_distinct_starts():
    experiments = Experiments(fit_mixture(POINTS, 2, "VVV"))
    trained, held_out = experiments.holdout_split
    assert (len(trained.points), len(held_out)) == (96, 24)
    assert sorted(np.vstack([trained.points, held_out]).tolist()) == sorted(POINTS.tolist())
    assert len({fit.mean_paths[0].tobytes() for fit in experiments.plain_fits}) >= 45
    assert np.array_equal(experiments.kmeans_classes, experiments.fit.classification)


def test_the_walk_through_and_the_manuals_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["two_components.py"])
    runpy.run_path(str(ROOT / "samples" / "two_components.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "BIC chooses VVV with 2 components" in output
    assert 50 < float(re.search(r"They agree on ([\d.]+)%", output)[1]) < 75  # with k-means
    for name in PLOTS:
        with Image.open(f"two-components/{name}.png") as plot:
            assert 0.01 < (np.asarray(plot.convert("L")) < 250).mean() < 0.5

    manual = (ROOT / "docs" / "fit.md").read_text(encoding="utf-8")
    assert [run_fit(*command.split())[0] for command in re.findall(r"^bgmix fit (.*)", manual, re.MULTILINE)] == [0, 0]
    exec(re.search(r"```python(.*?)```", manual, re.DOTALL)[1])
    assert capsys.readouterr().out.startswith("VVV 2 ")
