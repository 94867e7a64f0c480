import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connflow.cli.main import main
from connflow.reports.citations import cite
from connflow.reports.matrices import matrix_panel, network_order, region_ticks
from tests.helpers import glm_options, matrix, save_table, signal_study, tsv, write

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
#: Added to a copy of a page, to report what the browser made of it.
PROBE = """<script>addEventListener("load", () => {
  const drawn = [...document.images].filter(image => image.naturalWidth > 100).length;
  const fetched = performance.getEntriesByType("resource").length;
  const spill = document.documentElement.scrollWidth > innerWidth;
  document.title = `images ${document.images.length} drawn ${drawn} fetched ${fetched} spill ${spill}`;
})</script>"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", str(folder)]) == 0
    return folder


def browse(page, folder):
    """The page as Chromium holds it after loading, and what it logged."""
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-quic", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={folder}", "--window-size=1280,900", "--enable-logging=stderr", "--dump-dom"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    done = subprocess.run([BROWSER, *flags, page.as_uri()], capture_output=True, text=True, timeout=120, check=True)
    return done.stdout, done.stderr


def test_the_demo_finds_exactly_what_was_planted(demo):
    results = tsv(demo / "results/group/patients/atlas-Demo_desc-acompcor_results.tsv")
    planted = tsv(demo / "fmriprep/truth/planted_edges.tsv")
    found = results[results["p_fwe"] <= 0.05]
    assert len(planted) == 4 and (found["effect"] > 0).all()
    assert set(map(frozenset, found[["source", "target"]].to_numpy())) == set(
        map(frozenset, planted[["source", "target"]].to_numpy())
    )


def test_pages_have_their_panels_and_say_what_ran(demo):
    group, person = ((demo / "results" / name).read_text() for name in ("report.html", "sub-01.html"))
    assert re.findall(r'<img alt="([^"]*)"', person) == [
        "Atlas on the series",
        "Signals",
        "pearsoncorrelation",
        "windows",
        "Variability of windows",
        "states",
    ]
    for title in (
        "Motion and degrees",
        "Coverage",
        "QC-FC",
        "Mean pearsoncorrelation: group patient",
        "t of",
        "Significant edges",
    ):
        assert f'<img alt="{title}' in group
    methods = group[group.index('id="methods"') :]
    for words in (
        "above 0.5 mm",
        "strategy acompcor (Behzadi et al., 2007)",
        "within site",
        "24 runs of 24",
        "NeuroImage 37",
    ):
        assert words in methods
    assert "[@" not in methods and "Butterworth" not in methods and "Ledoit" not in methods
    links = re.findall(r'(?:src|href)="([^"]*)"', group + person)
    assert all(link.startswith(("data:", "#")) or (demo / "results" / link).is_file() for link in links)


@pytest.mark.skipif(BROWSER is None and not os.environ.get("CI"), reason="there is no Chromium")
@pytest.mark.parametrize("name", ["report.html", "sub-01.html"])
def test_pages_load_alone_in_a_browser(demo, tmp_path, name):
    page = (demo / "results" / name).read_text()
    count = page.count("<img ")
    document, log = browse(write(name, page), tmp_path / "profile")
    assert document.count("<img ") == count > 2 and "CONSOLE" not in log
    # The page's policy forbids scripts, so the probe runs in a copy without it.
    probed = re.sub(r'<meta http-equiv="Content-Security-Policy"[^>]*>', PROBE, page)
    document, _ = browse(write("probed.html", probed), tmp_path / "profile")
    assert f"<title>images {count} drawn {count} fetched 0 spill false</title>" in document


def test_users_text_stays_text_and_missing_inputs_are_explained(connflow):
    hostile = ["<script>alert(1)</script>", r"$\frac{$", "=cmd", "脳", 'a"b']
    manifest = signal_study("data")
    save_table(manifest, tsv(manifest).replace({"patient": "<b>../ill</b>", "A": "U_1", "B": "U1"}))
    options = ("--regions", save_table("regions.tsv", {"name": hostile}), *glm_options(formula="group"))
    connflow(manifest, "out", "all", *options, report=True)
    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page
    assert "the regions have no coordinates" in page and "QC-FC needs mean_fd" in page
    assert "Motion is left out" in Path("out/sub-01.html").read_text()
    assert len(list(Path("out/group/pearsoncorrelation").glob("*relmat.tsv"))) == 5


def test_matrices_are_ordered_by_network_with_legible_labels():
    regions = pd.DataFrame({"network": np.tile(["Vis", "Default"], 200)}, [f"r{at}" for at in range(400)])
    order, sizes = network_order(regions)
    assert list(order[:3]) == [0, 2, 4] and dict(sizes) == {"Vis": 200, "Default": 200}
    assert region_ticks(regions, 28) == ((99.5, "Vis"), (299.5, "Default"))
    assert 14 < len(region_ticks(regions[[]], 28)) <= 28


def test_a_reused_frame_keeps_nothing_of_the_figure_before():
    first, second = (matrix([[1, r, 0.5], [r, 1, 0.5], [0.5, 0.5, 1]], "abc") for r in (0.1, -0.4))
    before = matrix_panel("", "", first, "r").image
    assert matrix_panel("", "", second, "r", marked=np.eye(3, dtype=bool)).image != before
    assert matrix_panel("", "", first, "r").image == before


def test_papers_with_one_author_and_year_are_told_apart():
    (text,), references = cite(["[@varoquauxnips2010], [@varoquaux2010] and [@nobody1999]"])
    assert text == "(Varoquaux et al., 2010b), (Varoquaux et al., 2010a) and [@nobody1999]"
    assert "(2010a). Detection" in references[0] and "(2010b). Brain" in references[1]
    assert cite(["[@varoquauxnips2010]"])[0] == ["(Varoquaux et al., 2010)"]
