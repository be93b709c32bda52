"""The page as headless Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from samples import QUICK, blobs

from pbgnet import PBGNetClassifier, save
from pbgnet.bounds import percent
from pbgnet.report import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")

WIDTHS = (320, 375, 390, 1280)
# The report has no scripts, so a page around it does the measuring.
MEASURE = """<pre id="found"></pre><script>
onload = () => found.textContent = JSON.stringify(Object.fromEntries([...document.querySelectorAll("iframe")].map(f => {
  const page = f.contentDocument, all = [...page.querySelectorAll("*")];
  return [f.name, {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    tags: all.map(e => e.localName),
    addresses: all.flatMap(e => ["src", "href"].map(a => e.getAttribute(a)?.slice(0, 5))).filter(Boolean),
    requests: f.contentWindow.performance.getEntriesByType("resource").length,
    images: [...page.images].map(image => image.naturalWidth > 0 && image.width > 250 && image.alt > ""),
    names: [...page.querySelectorAll("bdi")].map(e => e.textContent),
    broken: [...page.querySelectorAll("table bdi")].filter(e => /^\\w{1,16}$/.test(e.textContent)).filter(e => {
      const range = page.createRange();
      range.selectNodeContents(e);
      return range.getClientRects().length > 1;
    }).map(e => e.textContent),
    text: page.body.innerText,
  }];
})));
</script>"""


@pytest.fixture(scope="module")
def seen(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    path = folder / f"{'m' * 100}&amp;.pbg"
    save(models["table"], path)
    pages = {"notebook": "<!DOCTYPE html>" + models["sampled"].certificate_._repr_html_()}
    X, y = blobs(400, classes=3)
    named = PBGNetClassifier((), **QUICK).fit(X, np.array(["hypothyroid", "hyperthyroid", "unremarkable"])[y])
    for name, model in {"table": path, "sampled": models["sampled"], "weak": models["weak"], "named": named}.items():
        write_report(model, folder / "page.html")
        pages[name] = (folder / "page.html").read_text("utf-8")
    frames = "".join(
        f'<iframe name="{name} {width}" width="{width}" srcdoc="{html.escape(page)}"></iframe>'
        for name, page in pages.items()
        for width in WIDTHS
    )
    (folder / "frames.html").write_text(f'<!DOCTYPE html><meta charset="utf-8">{MEASURE}{frames}', "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [CHROMIUM, *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    done = subprocess.run([*arguments, (folder / "frames.html").as_uri()], capture_output=True, timeout=120)
    found = re.search(r'<pre id="found">(.+?)</pre>', done.stdout.decode(), re.S)
    assert found, done.stderr.decode(errors="replace")
    return json.loads(html.unescape(found[1]))


def test_class_names_do_not_break_in_mid_word(seen):
    assert "hyperthyroid" in seen["named 390"]["names"] and seen["named 390"]["broken"] == []


def test_nothing_overflows(seen):
    assert len(seen) == 5 * len(WIDTHS)
    assert {name: page["overflow"] for name, page in seen.items()} == dict.fromkeys(seen, 0)


@pytest.mark.parametrize("name", ["table", "sampled", "weak"])
def test_the_page_is_self_contained_and_its_figures_load(seen, name):
    page = seen[f"{name} 375"]
    assert page["images"] == [True] * (6 if name == "table" else 4)
    assert set(page["addresses"]) == {"data:"} and page["requests"] == 0 and "script" not in page["tags"]


def test_hostile_names_stay_text(seen, hostile):
    page = seen["table 1280"]
    assert {*hostile["columns"], hostile["left out"], *hostile["labels"], "<i>a</i>"} <= set(page["names"])
    assert not {"b", "i"} & set(page["tags"]) and page["tags"].count("h1") == 1


def test_a_certificate_renders_in_a_notebook(seen, models):
    page = seen["notebook 375"]
    assert percent(models["sampled"].certificate_.gibbs_bound) in page["text"] and "table" in page["tags"]
