"""The HTML page: what it holds, and how it looks in a browser."""

import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

from retta.cli import run
from retta.report.page import provenances
from tests.report.invented import frame_for, natural, record, swept, written

CELLS = Path(__file__).parents[2] / "results/cells"
A4 = 703  # pixels between the margins


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text[text.index("<body>") :])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href", "onerror")]

    def handle_data(self, data):
        self.text += data


def test_the_page_needs_no_other_file_and_users_text_stays_text(cli):
    evil = "\"'><script>alert(1)</script><img src=x onerror=y>"
    changes = {"overrides": ["method=tent", f"method.title={evil}"], "assumptions": [evil]}
    changes |= {"settings.data.name": evil}
    records = [record(50, seed=s, method=m, changes=changes) for m in (evil, "b") for s in (0, 1)]
    written(Path("a"), records)
    Path("a/result.json").write_text("{}")
    with pytest.warns(UserWarning, match="not a whole record"):
        page = Page(cli("report a --format html --draw cost").out)
    assert "script" not in page.tags and page.text.count(evil) >= 4
    assert {link[:14] for link in page.links if link[0] != "#"} == {"data:image/png"}
    assert "not a whole record" in page.text and "plpd_threshold" in page.text
    command = re.search("retta method=tent .*seed=0,1", page.text)[0]
    assert shlex.split(command)[2] == f"method.title={evil}"


def test_a_search_opens_with_its_choice_and_marks_it(cli):
    scores = {"tent": [50, 70, 60], "deyo": [10, 20, 30]}
    records = [
        swept(a, 0, "spatter", m, lr=lr) for m in scores for lr, a in enumerate(scores[m], 1)
    ]
    written(Path("a"), records)
    text = " ".join(Page(cli("report a --format html").out).text.split())
    first = text[text.index("Each method with") : text.index("A number is a mean")]
    assert "tent lr=270.0 deyo lr=330.0" in first and "deyo lr=3 has the largest lr" in first
    assert set(re.findall(r"(\w+ lr=\d) \(chosen\)", text)) == {"tent lr=2", "deyo lr=3"}
    assert "A ring marks the chosen settings" in text and "deviation over the seeds" not in text


def test_a_page_without_an_accuracy_table_ranks_by_accuracy_or_not_at_all(cli):
    written(Path("a"), [record(11, generated=True), record(12, method="tent", generated=True)])
    assert "tent12.0" in Page(cli("report a --table cost --format html --draw cost").out).text
    written(Path("b"), [record(None, summary={"agreement": 50.0, "confidence": 9.0})])
    text = Page(cli("report b --format html").out).text
    assert "Signs without labels" in text and "Ranking" not in text
    written(Path("c"), [record(1, "fog"), record(2, "snow", method="tent")])
    assert "deyo–" in Page(cli("report c --format html").out).text  # no row has every domain


def test_each_warning_stands_by_its_numbers_and_the_serious_ones_first(cli):
    records = [
        record(11, collapsed=True, generated=True),
        record(12, method="tent", generated=True),
    ]
    written(Path("a"), [*records, natural(77, "art", assumptions=["Sketchy."], default_lr=1.0)])
    text = Page(cli("report a --table accuracy --format html").out).text
    assert text.index("12.0") < text.index("11.0†") < text.index("† collapsed") < text.index("77.0")
    tables = text[text.index("The best of a column is bold") :]
    parts = ["† collapsed", "11.0", "77.0", "rate was changed", "Assumed: Sketchy."]
    assert sorted(parts, key=tables.index) == parts and text.count("Sketchy") == 1


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        ("domain=['cartoon']", "domain=cartoon"),
        ("domain=['cartoon','sketch']", "'domain=[cartoon,sketch]'"),
        ("data.root='/data/pacs'", "data.root=/data/pacs"),
        ("domain=['Real World','true','1e3']", "\"domain=['Real World','true','1e3']\""),
    ],
)
def test_a_command_reads_as_a_person_would_type_it(word, typed):
    ((_, _, commands, _),) = provenances(frame_for([record(1, overrides=[word, "seed=0"])]))
    assert commands == [f"retta {typed} seed=0"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def benchmarks(browser, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    ledgers = [str(CELLS / name) for name in ("cifar10.csv", "pacs.csv")]
    assert not run(
        ["report", *ledgers, "--draw", "cost", "--format", "html", "--output", str(path)]
    )
    page = browser.new_page()
    page.goto(path.as_uri())
    return page


# For each number: its column, and whether it is whole, within the page, and under a visible name.
NUMBERS = """() => [...document.querySelectorAll('td[data-head]:not(:empty)')].map(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    const text = range.getBoundingClientRect(), box = cell.getBoundingClientRect();
    const name = cell.parentElement.firstElementChild.getBoundingClientRect();
    const head = getComputedStyle(cell.closest('table').tHead);
    const isNamed = head.display == 'none'
        ? getComputedStyle(cell, '::before').content.includes(cell.dataset.head)
        : head.position == 'sticky';
    return {
        head: cell.dataset.head,
        isWhole: text.left >= box.left - 1 && text.right <= box.right + 1 && text.width > 0,
        isInside: box.left >= 0 && box.right <= innerWidth,
        isNamed,
        isByName: Math.abs(box.left - name.right) < 2
            || (box.left - name.left < 2 && box.top - name.bottom < 2),
    };
})"""


@pytest.mark.slow
@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (1280, "screen"), (A4, "print")])
def test_no_number_is_clipped_and_the_average_stands_by_the_name(benchmarks, width, media):
    benchmarks.set_viewport_size({"width": width, "height": 800})
    benchmarks.emulate_media(media=media)
    numbers = benchmarks.evaluate(NUMBERS)
    assert len(numbers) > 600 and {"Avg.", "Fog", "JPEG"} < {each["head"] for each in numbers}
    assert not [n for n in numbers if not (n["isWhole"] and n["isInside"] and n["isNamed"])]
    assert all(each["isByName"] for each in numbers if each["head"].startswith("Avg."))
    assert benchmarks.evaluate("document.documentElement.scrollWidth") <= width
    assert benchmarks.locator(".block thead").first.is_visible() == (width > 390)
    assert benchmarks.locator("#ranking ~ div td").first.bounding_box()["y"] < 400


@pytest.mark.slow
def test_dark_mode_is_dark_but_for_print(benchmarks):
    def brightness(part, **media):
        benchmarks.emulate_media(color_scheme="dark", **media)
        colour = benchmarks.evaluate(f"getComputedStyle(document.body).{part}")
        return max(map(int, re.findall(r"\d+", colour)))

    assert brightness("backgroundColor", media="screen") < 50 < 200 < brightness("color")
    assert brightness("color", media="print") < 50


@pytest.mark.slow
def test_a_rows_command_gives_that_rows_number(browser, cli):
    cli("method=tent lr=0.01,0.3 seed=1,2 corruption=[fog,snow] samples=24 batch_size=8 output=a")
    cli("report a --format html --draw cost --output a.html")
    page = browser.new_page()
    page.goto(Path("a.html").absolute().as_uri())
    average = page.locator(".block tr", has_text="Tent lr=0.3").first.locator(".average")
    row = page.locator("details", has=page.locator("summary", has_text="Tent lr=0.3"))
    row.locator("summary").click()
    _, *words = shlex.split(row.locator("pre").inner_text())
    lines = cli("output=b", *words).out.splitlines()
    (place,) = (i for i, line in enumerate(lines) if line.startswith("Tent"))
    assert average.inner_text().split() == [lines[place].split()[-2], lines[place + 1].split()[-1]]
