import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from gyrec import api

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NAMES = "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
RECORD_RATES = """() => {
    window.rates = [];
    const tile = document.getElementById("throughput");
    const note = () => rates.push(tile.querySelector("b").textContent);
    new MutationObserver(note).observe(tile, {childList: true, subtree: true});
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, NAMES])


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


def try_out(page, kind, text):
    page.get_by_role("radio", name=kind).check()
    page.fill("#text", text)
    page.get_by_role("button", name="Ask", exact=True).click()
    expect(page.locator("#note")).to_contain_text(f"For {text}")
    return page.locator("#results li")


def test_the_page_shows_the_live_model_with_nothing_from_outside(page, client):
    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(str(client.base_url))
    expect(page.locator("#state")).to_have_text("serving")
    expect(page.locator("#throughput b")).to_have_text("0 /s")
    expect(page.locator("#lag b")).to_have_text("0")
    quality = client.get("/v1/status").json()["quality"]
    expect(page.locator("#quality b")).to_have_text(f"{quality['mrr'] / quality['trending_mrr']:.2f}×")
    expect(page.locator("#map circle")).to_have_count(160)
    curvatures = [space["curvature"] for space in client.get("/v1/spaces").json()["spaces"]]
    expect(page.locator("#spaces b")).to_have_text([f"κ = {curvature:.2f}" for curvature in curvatures])

    page.evaluate(RECORD_RATES)
    client.post("/v1/events", json=[{"user_id": f"new-{n}", "item_id": "sku-2"} for n in range(500)])
    expect(page.locator("#throughput p")).to_contain_text("8,500 events")
    assert any(rate != "0 /s" for rate in page.evaluate("() => rates"))  # it falls to 0 again within seconds
    expect(page.locator("#freshness p")).to_contain_text(re.compile("generation [2-9] "))
    assert all(url.startswith(str(client.base_url)) for url in requested)
    assert not complaints


def test_trying_a_user_an_item_and_a_query_shows_why(page, shared):
    page.goto(str(shared.base_url))
    [best] = shared.get("/v1/recommend?user=shopper-3&k=1").json()["items"]
    expect(try_out(page, "User", "shopper-3").first).to_contain_text(
        re.compile(f"{best['title']}.*like.*popularity")
    )
    expect(page.locator("#map .chosen")).to_have_count(8)
    expect(try_out(page, "Item", "sku-3").first).to_contain_text("like red tent")
    expect(try_out(page, "Query", "red tent").first).to_contain_text("“red tent”")
    dot = page.locator("#map circle").last
    item = dot.get_attribute("data-id")
    dot.click()
    expect(page.locator("#note")).to_contain_text(f"For {item}")


def test_text_stays_text(page, shared):
    page.goto(str(shared.base_url))
    expect(try_out(page, "Item", "sku-1").first).to_contain_text("<img src=x")
    expect(page.locator("#map [data-id=sku-1]")).to_contain_text("<img src=x")
    try_out(page, "Query", "tent <b id=planted>")
    assert page.locator("img, #planted").count() == 0


def test_a_withdrawn_item_leaves_an_open_page(page, client, store):
    page.goto(str(client.base_url))
    item = try_out(page, "Item", "sku-3").first.locator("small").inner_text()
    expect(page.locator(f"[data-id={item}]")).to_have_count(1)
    api.forget(store, items=[item])
    expect(page.locator(f"[data-id={item}]")).to_have_count(0)
    expect(page.get_by_text(item, exact=True)).to_have_count(0)


def test_the_page_asks_for_the_key(page, running, tmp_path):
    (tmp_path / "key").write_text("sesame\n")
    with running(tmp_path / "empty", api_key_file=str(tmp_path / "key")) as client:
        page.goto(str(client.base_url))
        for key, state in (("barley", "wrong key"), ("sesame", "waiting for events")):
            page.fill("#key", key)
            page.get_by_role("button", name="Unlock").click()
            expect(page.locator("#state")).to_have_text(state)
        expect(page.locator("#unlock")).to_be_hidden()


def test_a_page_of_another_origin_gets_nothing_in_or_out(page, client, tmp_path):
    attempts = """async (url) => {
        const body = '[{"user_id": "u", "item_id": "i"}]', json = {"Content-Type": "application/json"};
        const tries = [
            fetch(url + "/v1/recommend"),
            fetch(url + "/v1/events", {method: "POST", body, headers: json}),
            fetch(url + "/v1/events", {method: "POST", body, mode: "no-cors"}),
        ];
        return (await Promise.allSettled(tries)).map((each) => each.value?.ok ?? false);
    }"""
    (other := tmp_path / "other").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=other)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        site.shutdown()
    url = str(client.base_url)
    assert page.evaluate(attempts, url) == [False] * 3
    assert page.goto(f"http://rebound.test:{client.base_url.port}/v1/recommend").status == 403
    assert page.evaluate(attempts, "") == [False] * 3
    assert client.get("/v1/status").json()["events_read"] == 8000
    page.goto(url)
    assert page.evaluate(attempts, url) == [True, True, False]
