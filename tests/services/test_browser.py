"""The report and MLflow's UI, in Chromium."""

import re
import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from sweeper.report.page import write_report
from sweeper.tracking.store import LOCAL_UI
from tests.helpers import BIN, free_port, many_experts, search, serving, summary, write

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
HOSTILE = "<img src=x onerror=alert(1)>{{7*7}}"
# What sticks out of the page, and the height of the smallest text that shows.
MEASURE = """() => {
  const shown = [...document.querySelectorAll('td, th, p, code, .chart text')].filter(e => e.getClientRects().length);
  const boxes = shown.filter(e => e.textContent.trim()).map(e => [e, e.getBoundingClientRect()]);
  return {
    beyond: boxes.filter(([e, box]) => box.right > innerWidth + 1).map(([e]) => e.textContent),
    smallest: Math.min(...boxes.map(([e, box]) => e.hasAttribute('transform') ? box.width : box.height)),
    width: document.documentElement.scrollWidth,
  };
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def opened_offline(browser, report, width=1200):
    page, trouble = browser.new_context(offline=True, viewport={"width": width, "height": 900}).new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url == report.as_uri() or trouble.append(request.url))
    page.goto(report.as_uri())
    assert trouble == []
    return page


@pytest.fixture(scope="module", params=[3, 30])
def report(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    findings = search(many_experts(folder, request.param), "goal.budget=9").findings
    return write_report(folder, findings), findings


@pytest.mark.parametrize(("width", "media"), [(1200, "screen"), (390, "screen"), (700, "print")])
def test_all_of_the_report_shows_at_any_width_and_in_print(browser, report, width, media):
    page, findings = opened_offline(browser, report[0], width), report[1]
    page.emulate_media(media=media)
    found = page.evaluate(MEASURE)
    assert found["beyond"] == [] and found["width"] <= width and found["smallest"] >= 11
    for name, part in zip(findings.names, findings.pick.shares, strict=True):
        if part.share > 0.005:
            expect(page.locator(".pick .who").get_by_text(f"{name} ")).to_be_visible()
    expect(page.locator(".chart:visible")).to_have_count(2)
    expect(page.locator(".pick .bar rect").first).to_be_visible()
    if media == "print":
        # Browsers leave backgrounds out in print, so no bar or key may be one.
        assert page.locator("[style*=background]").count() == 0 and page.pdf().startswith(b"%PDF")
        expect(page.locator("table:not(:has(thead))")).to_have_count(0)
        expect(page.locator("thead").first).to_be_visible()


def test_no_family_has_a_models_colour(browser, report):
    page = opened_offline(browser, report[0])
    lines, models = (
        set(page.locator(what).evaluate_all(f"all => all.map(e => getComputedStyle(e).{key})"))
        for what, key in ((".line", "stroke"), (".swatch rect", "fill"))
    )
    assert not lines & models


def test_users_text_stays_text(browser, tmp_path):
    run = search(write(tmp_path), f"name='{HOSTILE}'", f"experts[0].name='</svg>{HOSTILE}'")
    page = opened_offline(browser, write_report(tmp_path, run.findings))
    expect(page.locator("h1")).to_have_text(HOSTILE)
    assert page.locator("img").count() == 0


@pytest.fixture(scope="module")
def ui(browser, finished, tmp_path_factory):
    """Opens a printed link, in the UI that the printed command starts from a folder with an older mlruns in it."""
    elsewhere, port = tmp_path_factory.mktemp("elsewhere"), free_port()
    (elsewhere / "mlruns/0").mkdir(parents=True)
    (elsewhere / "mlruns/0/meta.yaml").write_text("experiment_id: '0'\nname: Default\n")
    _, *words = shlex.split(re.search(r"^MLflow +(.*)", (finished / "output.txt").read_text(), re.MULTILINE)[1])
    with serving([BIN / "mlflow", *words, "--port", port, "--workers", 1], port, "/health", elsewhere) as url:
        page = browser.new_page(viewport={"width": 1700, "height": 1000})
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        expect.set_options(timeout=60_000)

        def opened(link):
            page.goto("about:blank")
            page.goto(link.replace(LOCAL_UI, url))
            return page

        yield opened


def printed(finished, name):
    return re.search(rf"^  {name} +(\S+)", (finished / "output.txt").read_text(), re.MULTILINE)[1]


def test_the_runs_link_has_the_pick_first_with_its_figures_even_after_back(ui, finished):
    page, test = ui(printed(finished, "runs")), summary(finished / "run")["pick"]["test"]
    name = re.compile(rf"^pick: {100 * test['deferral_accuracy']:.1f}\s% at {test['cost']:.4g}, budget")
    first = page.locator('.ag-row[row-index="0"]').get_by_role("link", name=name)
    expect(page.get_by_role("columnheader", name="test/deferral_accuracy").first).to_be_attached()
    expect(page.get_by_role("link", name=re.compile("^pruned")).first).to_be_attached()
    first.click()
    expect(page.get_by_text("Overview").first).to_be_visible()
    page.go_back()
    expect(first).to_be_visible()


def test_the_compare_link_sets_the_routers_side_by_side(ui, finished):
    found = summary(finished / "run")
    routers = {point["budget"] for point in [*found["frontier"], found["pick"]]}
    expect(ui(printed(finished, "compare")).get_by_text(f"Comparing {len(routers)} Runs")).to_be_visible()


def test_the_picks_point_leads_to_a_run_with_the_picks_own_figures(browser, ui, finished):
    found, report = summary(finished / "run"), opened_offline(browser, finished / "run/report.html")
    expect(report.locator(".verdict p").first).to_have_text(found["verdict"]["headline"])
    assert report.locator(".wide a circle.pruned").count() == found["trials"]["pruned"]
    page = ui(report.locator(".wide a:has(circle.picked)").get_attribute("href"))
    for key in ("cost", "deferral_accuracy"):
        expect(page.get_by_role("row").filter(has_text=f"test/{key}")).to_contain_text(
            f"{found['pick']['test'][key]:.12g}"[:6]
        )


def test_inside_mlflow_the_report_has_no_links(ui, finished):
    where = summary(finished / "run")["mlflow"]
    page = ui(f"{LOCAL_UI}/#/experiments/{where['experiment_id']}/runs/{where['run_id']}/artifacts/report.html")
    frame = page.frame_locator("iframe").first
    expect(frame.locator(".wide circle.picked")).to_be_visible()
    assert frame.locator("a").count() == 0
