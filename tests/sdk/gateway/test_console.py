import json
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from support.browser import chromium, watched_page

MARKUP = "<img src=x onerror=alert(1)><b class=planted>é/&amp;</b>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, gateway):
    with watched_page(browser, gateway.origin) as watched:
        yield watched


def visit(page, name, **params):
    page.goto(f"/#/{name}?{urlencode(params)}")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def step(page, name):
    return page.locator(".step").filter(has=page.locator(f".name b:text-is('{name}')"))


def test_a_halted_rollback_is_found_explained_and_resumed(gateway, page):
    gateway.client.start("checkout", id="fine").result("30s")
    run = gateway.halted("order/7")
    page.goto("/")
    expect(page.get_by_role("link", name="fine")).to_be_visible()
    page.locator(".tile", has_text="Unresolved").click()
    expect(page.get_by_role("link", name="fine")).to_have_count(0)
    page.get_by_role("link", name="order/7").click()
    notice = page.locator(".notice")
    expect(notice).to_contain_text("2 steps may still be applied")
    expect(notice).to_contain_text("its undo release failed: PermanentError: the stock service is down")
    expect(step(page, "release")).to_contain_text("undoes reserve")
    step(page, "release").locator("summary").click()
    expect(step(page, "release")).to_contain_text("Traceback (most recent call last)")

    gateway.broken.clear()
    press(page, "Resume")
    confirm(page, "Resume")
    expect(notice).to_contain_text("The run failed, with 2 steps undone")
    expect(page.locator(".bracket.first")).to_have_count(2)
    assert run.info().unresolved == []


def test_a_step_is_resolved_with_a_note(gateway, page):
    run = gateway.halted("by-hand")
    visit(page, "run", id=run.id)
    press(page, "Resolve reserve")
    page.get_by_label("What was done").fill("released by hand")
    confirm(page, "Mark resolved")
    expect(step(page, "reserve")).to_contain_text("resolved")
    assert (run.info().unresolved, run.info().history[2].note) == (["charge"], "released by hand")
    press(page, "Resolve charge")
    page.get_by_label("What was done").fill("the customer keeps the credit")
    page.get_by_label("It stays applied").check()
    confirm(page, "Mark resolved")
    expect(step(page, "charge")).to_contain_text("resolved")
    assert [entry.resolved_as for entry in run.info().history[1:3]] == ["applied", "undone"]


def test_a_blocked_run_says_why(gateway, page):
    run = gateway.client.start("outdated")
    gateway.until(lambda: run.info().status == "blocked")
    page.goto("/")
    page.locator(".tile", has_text="Waiting for matching code").click()
    page.get_by_role("link", name=run.id).click()
    expect(page.locator(".notice")).to_contain_text(run.info().error.message)


def test_a_step_between_tries_says_why(gateway, page):
    visit(page, "run", id=gateway.client.start("patient").id)
    expect(page.locator(".notice")).to_contain_text("Its last failure was TimeoutError: the bank is slow")
    expect(step(page, "call_bank")).to_contain_text("retrying")


def test_a_signal_is_sent_exactly_as_typed(gateway, page):
    run = gateway.client.start("listen")
    run.signal("wrod")
    visit(page, "run", id=run.id)
    expect(page.locator(".notice")).to_contain_text("It was sent wrod, which it hasn't read")
    press(page, "Send signal")
    page.get_by_label("Payload").fill("{oops")
    press(page, "Send")
    expect(page.get_by_role("dialog")).to_contain_text("The payload isn't JSON")
    page.get_by_label("Payload").fill("12345678901234567890123")
    confirm(page, "Send")
    assert run.result("30s") == 12345678901234567890123
    expect(page.locator(".card", has_text="Result")).to_contain_text("12345678901234567890123")


@pytest.mark.parametrize(
    ("button", "warning", "final", "effect"),
    [
        ("Cancel", "stay applied:chargereserve", "Cancel the run", "applied"),
        ("Compensate", "release, for reserve", "Roll back", "undone"),
    ],
)
def test_stopping_a_run_asks_first(gateway, page, button, warning, final, effect):
    run = gateway.waiting(button)
    visit(page, "run", id=run.id)
    press(page, button)
    expect(page.get_by_role("dialog")).to_contain_text(warning)
    confirm(page, "Back")
    assert run.info().status == "waiting"
    press(page, button)
    confirm(page, final)
    expect(page.locator("h1 .badge")).to_have_text("cancelled")
    assert run.info().history[1].effect == effect


def test_filters_narrow_the_list_and_survive_a_reload(gateway, page):
    gateway.waiting("tagged", tags={"customer": "c7"})
    gateway.waiting("untagged")
    page.goto("/")
    page.get_by_label("Tag").fill("customer=c7")
    page.get_by_label("Started after").fill("2020-01-01T00:00")
    press(page, "Filter")
    page.reload()
    expect(page.locator("tbody .id")).to_have_text(["tagged"])


def test_a_wide_family_is_shown_a_page_at_a_time(gateway, page):
    run = gateway.client.start("family", [250, 1])
    run.result("60s")
    reads = set()
    page.on("request", lambda request: "/api/runs/" in request.url and reads.add(request.url))
    visit(page, "run", id=run.id)
    expect(page.locator(".step")).to_have_count(100)
    expect(page.locator(".card", has_text="Children")).to_contain_text("and 230 more")
    assert len(reads) < 10
    expect(page.locator(".tree .tree")).to_have_count(8)
    page.get_by_role("button", name="Expand").last.click()
    expect(page.locator(".tree .tree")).to_have_count(9)
    press(page, "Last")
    expect(page.locator(".step")).to_have_count(52)


def test_a_long_wait_is_folded_so_that_short_steps_stay_visible(page):
    page.goto("/")
    day = 86_400_000
    places = page.evaluate(
        """async (moments) => moments.map((await import("./console/time-axis.js")).timeAxis(moments, 0).at)""",
        [0, 100, 200, day, day + 100],
    )
    assert places == pytest.approx([0, 91 / 3, 182 / 3, 182 / 3 + 9, 100])


def test_a_stuck_entity_is_found_from_the_chart_and_corrected(gateway, page):
    for parcel in ("p/1", "p2", "p3"):
        gateway.client.intent("PICK_UP", {"parcel_id": parcel, "fee": "10.50"})
    gateway.client.intent("DELIVER", {"parcel_id": "p3"})
    visit(page, "sagas")
    expect(page.locator(".amount")).to_have_text(["2", "1"])
    page.locator(".chart a", has_text="moving").click()
    page.get_by_role("link", name="p/1").click()
    expect(page.locator("pre")).to_contain_text('"fee": 10.50,')
    press(page, "Send intent")
    page.get_by_role("dialog").get_by_label("Action").fill("DELIVER")
    page.get_by_label("Input").fill('{"parcel_id": "p/1"}')
    confirm(page, "Send")
    expect(page.locator(".events b")).to_have_text(["DELIVERED", "PICKED_UP"])


def test_a_dead_letter_is_replayed(browser, own_gateway):
    gateway = own_gateway(hold="1ms")
    gateway.produce("late", json.dumps({"type": "cancel", "run_id": "late"}))
    with watched_page(browser, gateway.origin) as page:
        visit(page, "dead-letters")
        expect(page.locator(".letter")).to_contain_text("RunNotFound")
        run = gateway.waiting("late")
        page.get_by_label("Choose all").check()
        press(page, "Replay chosen (1)")
        confirm(page, "Replay")
        expect(page.locator(".letter")).to_contain_text("replayed")
    gateway.until(lambda: run.info().status == "cancelled")


def test_markup_in_users_text_stays_text(browser, own_gateway):
    gateway = own_gateway()
    gateway.halted(MARKUP, problem=MARKUP)
    gateway.waiting("other", tags={MARKUP: MARKUP}, tenant=MARKUP).signal(MARKUP, {MARKUP: MARKUP})
    gateway.client.intent("PICK_UP", {"parcel_id": MARKUP, "courier": MARKUP})
    gateway.produce(MARKUP, json.dumps({"type": MARKUP}))
    with watched_page(browser, gateway.origin) as page:
        for name, params in (
            ("runs", {}),
            ("run", {"id": MARKUP}),
            ("run", {"id": "other"}),
            ("run", {"id": f"no {MARKUP}"}),
            ("sagas", {"stream": "parcel", "saga": "delivery", "step": "moving"}),
            ("entities", {"stream": "parcel", "id": MARKUP}),
            ("dead-letters", {}),
        ):
            visit(page, name, **params)
            page.reload()
            expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>")
            for summary in page.locator("summary").all():
                summary.click()
            expect(page.locator("main img, .planted")).to_have_count(0)


def test_the_console_asks_for_the_token_and_keeps_it_out_of_addresses(browser, own_gateway):
    gateway = own_gateway(token="open-sesame")
    with watched_page(browser, gateway.origin) as page:
        addresses = []
        page.on("request", lambda request: addresses.append(request.url))
        page.goto("/")
        page.get_by_label("Token", exact=True).fill("wrong")
        press(page, "Sign in")
        expect(page.get_by_role("dialog")).to_contain_text("refused")
        page.get_by_label("Token", exact=True).fill("open-sesame")
        confirm(page, "Sign in")
        page.reload()
        expect(page.locator("main")).to_contain_text("No runs yet")
        assert "open-sesame" not in " ".join([*addresses, page.url])


def test_a_page_of_another_origin_cannot_drive_the_gateway(browser, gateway):
    run = gateway.waiting("coveted")
    elsewhere = gateway.origin.replace("127.0.0.1", "localhost")  # the same gateway is another site by this name
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(elsewhere)
        form = """(action) => document.body.appendChild(
            Object.assign(document.createElement("form"), {action, method: "post"})).submit()"""
        with page.expect_response("**/cancel") as refused:
            page.evaluate(form, f"{gateway.origin}/api/runs/coveted/cancel")
        assert refused.value.status == 403
    assert run.info().status == "waiting"


def test_the_openapi_page_shows_every_call_without_a_network(page):
    page.goto("/docs")
    expect(page.locator("summary", has_text="/api/runs/{run_id}/signal")).to_be_visible()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    expect(page.locator("details", has_text="/api/intents")).to_contain_text('Default "main"')
    expect(page.locator("details:not(:has(.more))")).to_have_count(0)


def test_the_theme_follows_the_system_until_one_is_chosen(browser, gateway):
    with watched_page(browser, gateway.origin, color_scheme="dark") as page:
        page.goto("/")
        expect(page.locator("html")).to_have_css("background-color", "rgb(13, 15, 20)")
        page.locator("#theme").click()
        page.reload()
        expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 249)")
