"""The page in headless Chromium. FIRSTLIGHT_TEST_SCREENSHOTS names a directory for images."""

import csv
import io
import os
import re
from pathlib import Path

import httpx
import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from firstlight.inference.model_router import ModelRouter
from firstlight_broker.dashboard import feed
from firstlight_broker.dashboard.server import serve_dashboard
from firstlight_broker.observing.record_source import RecordSource
from firstlight_schemas.alerts.decoder import AlertDecoder
from tests.support.records import (
    DECLINED,
    MIDNIGHT_MJD,
    NEIGHBOURS,
    NIGHT,
    encode_record,
    publish_values,
)
from tests.support.stream import create_supernova, encode_alerts

MARKUP = '<img src=x onerror="document.title=1">'
FORMULA = "=1+1&survey=x#/../"
TYPE_II = {"p_ia": 0.0, "p_ibc": 0.0, "p_ii": 0.6, "p_other": 0.4}


def locate_ids(page):
    return page.locator("tbody button")


def open_list(page, dashboard, *names):
    dashboard.publish(*[encode_record(name, p_ia=0.99 - n / 10) for n, name in enumerate(names)])
    page.goto(dashboard.url)
    expect(locate_ids(page)).to_have_text(names)


def open_object(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    page.mouse.move(0, 0)


def download_rows(page):
    with page.expect_download() as download:
        page.locator("#export[href]").click()
    return list(csv.DictReader(io.StringIO(download.value.path().read_text())))


def save_screenshot(page, name):
    if directory := os.environ.get("FIRSTLIGHT_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(directory) / f"{name}.png")


def test_the_list_fills_by_itself_and_keeps_ids_as_text(page, dashboard):
    page.goto(dashboard.url)
    expect(page.locator("#empty")).to_contain_text("No classifications")
    names = [*NEIGHBOURS, MARKUP, FORMULA]
    values = [encode_record(name, p_ia=0.99 - n / 10) for n, name in enumerate(names)]
    dashboard.publish(*values, encode_record("flat", **DECLINED), b"not a record")
    expect(locate_ids(page)).to_have_text(names)
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#notice")).to_contain_text(f"{NIGHT}, not for tonight")
    expect(page.locator("#health")).to_contain_text("Objects5Declined1Modelslsst-1Unreadable1")
    open_object(page, MARKUP)
    expect(page.locator("#position")).to_be_visible()
    assert (page.locator("main img").count(), page.title()) == (1, "firstlight: targets")
    rows = download_rows(page)
    assert [row["object_id"] for row in rows] == [*NEIGHBOURS, MARKUP, f"'{FORMULA}"]
    assert float(rows[0]["airmass"]) < 1.01


def test_the_address_restores_the_filters_and_the_open_object(page, dashboard):
    dashboard.publish(encode_record("type-ii", **TYPE_II), encode_record(FORMULA))
    page.goto(dashboard.url)
    expect(locate_ids(page)).to_have_count(2)
    page.get_by_label("Class").select_option("ia")
    page.get_by_label("Brighter than").fill("22,5")
    expect(locate_ids(page)).to_have_text([FORMULA])
    open_object(page, FORMULA)
    dashboard.publish(encode_record("newer", p_ia=0.6))
    page.reload()
    expect(locate_ids(page)).to_have_text([FORMULA, "newer"])
    expect(page.get_by_label("Class")).to_have_value("ia")
    expect(page.get_by_label("Brighter than")).to_have_value("22.5")
    expect(page.locator("#selected")).to_have_text(FORMULA)
    expect(page.locator("#position")).to_be_visible()
    page.go_back()
    expect(page.locator("#choose")).to_be_visible()


def test_a_search_says_why_each_object_is_not_listed(page, dashboard):
    open_list(page, dashboard, "x-listed")
    page.get_by_label("Brighter than").fill("22")
    page.get_by_label("Search").fill("X-")
    expected = {
        "x-agn": "with a probability below 0.5",
        "x-star": "declined: star",
        "x-faint": "fainter than 22",
        "x-north": "never under airmass 2 in the dark",
        "x-stale": "not detected in the last 10 days",
        "x-typed": "already typed in TNS",
        "x-listed": "",
    }
    dashboard.publish(
        encode_record("x-agn", p_ia=0.0, p_ibc=0.0, p_ii=0.03, p_other=0.97),
        encode_record("x-star", **DECLINED | {"reason": "star"}),
        encode_record("x-faint", latest_mag=23.0),
        encode_record("x-north", dec=70.0),
        encode_record("x-stale", last_mjd=MIDNIGHT_MJD - 11),
        encode_record("x-typed", context={"tns_type": "SN Ia"}),
    )
    expect(locate_ids(page)).to_have_text(list(expected))
    reasons = [reason and f"left out: {reason}" for reason in expected.values()]
    expect(page.locator(".reason")).to_have_text(reasons)
    expect(page.locator("[data-label='P(other)']").first).to_have_text("0.97")
    save_screenshot(page, "search")
    rows = download_rows(page)
    assert {row["object_id"]: row["left_out"] for row in rows} == expected
    assert (rows[1]["status"], rows[1]["reason"]) == ("declined", "star")


def test_a_focused_row_keeps_its_focus_through_a_reordering(page, dashboard):
    open_list(page, dashboard, "a", "b", "c")
    page.locator("#export").focus()
    for _ in range(2):
        page.keyboard.press("Tab")
    dashboard.publish(
        encode_record("b", p_ia=0.5, n_observations=7), encode_record("new", p_ia=1.0)
    )
    expect(locate_ids(page)).to_have_text(["new", "a", "c", "b"])
    dashboard.publish(encode_record("b", p_ia=1.0, days_to_peak=20.0, n_observations=8))
    expect(locate_ids(page)).to_have_text(["b", "new", "a", "c"])
    page.keyboard.press("Enter")
    expect(page.locator("#selected")).to_have_text("b")


def test_rows_stay_in_place_under_the_pointer(page, dashboard):
    open_list(page, dashboard, "a", "b")
    locate_ids(page).last.hover()
    box = locate_ids(page).last.bounding_box()
    dashboard.publish(
        encode_record("new", p_ia=1.0), encode_record("a", n_observations=7, **DECLINED)
    )
    expect(page.locator(".reason").first).to_have_text("no longer listed")
    expect(page.locator("#held")).to_be_visible()
    expect(locate_ids(page)).to_have_text(["a", "b"])
    assert locate_ids(page).last.bounding_box() == box
    page.mouse.move(0, 0)
    expect(locate_ids(page)).to_have_text(["new", "b"])


def test_the_panel_follows_an_object_that_leaves_the_list(page, dashboard):
    open_list(page, dashboard, "a")
    open_object(page, "a")
    expect(page.locator("#probabilities")).to_contain_text("Ia0.99")
    dashboard.publish(
        encode_record("a", p_ia=0.1, p_ibc=0.0, p_ii=0.0, p_other=0.9, n_observations=7)
    )
    expect(page.locator("#object-note")).to_contain_text("with a probability below 0.5")
    expect(page.locator("#probabilities")).to_contain_text("Ia0.10")
    dashboard.publish(encode_record("a", n_observations=8, **DECLINED | {"reason": "old_variable"}))
    expect(page.locator("#object-note")).to_have_text("Not on the list: declined: old variable.")
    expect(page.locator("#probabilities")).to_be_empty()


def test_the_panel_has_what_a_decision_needs_and_its_figure_recovers(page, dashboard):
    name, context = NEIGHBOURS[0], {"simbad_type": "Galaxy", "template_flux_r_njy": 1234.0}
    fields = {"ra": 53.0, "source_age_days": 412.0, "probabilities": {"tde": 0.03}}
    dashboard.publish(encode_record(name, context=context, **fields))
    page.goto(f"{dashboard.url}?survey=lsst&object_id={name}")
    expect(page.locator("#figure-note")).to_contain_text("no light curve")
    alerts = AlertDecoder().decode(encode_alerts([create_supernova(name, 0, survey="lsst")])).alerts
    list(dashboard.store.add_alerts(alerts))
    expect(page.locator("#figure")).to_have_js_property("naturalWidth", 676, timeout=120_000)
    expect(page.locator("#figure-note")).to_be_hidden()
    with page.expect_response("**/figure.png?*scale=magnitude") as response:
        page.get_by_label("Magnitude").check()
    assert response.value.ok

    expect(page.locator("#position")).to_contain_text("03 32 00.00 -28 00 00.0")
    expect(page.locator("#probabilities")).to_contain_text("TDE (in other)0.03")
    expect(page.locator("#details")).to_contain_text("True age412.2 d")
    expect(page.locator("#context")).to_have_text("template flux r1234 nJysimbad typeGalaxy")
    expect(page.locator("#airmass")).to_contain_text(f"paranal, night of {NIGHT}")
    expect(page.locator("#airmass path")).to_have_attribute(
        "d", re.compile(r"^M[\d.,]+(L[\d.,]+){40,}$")
    )
    expect(page.locator("#links a")).to_have_text(["Fink", "ALeRCE", "Lasair", "TNS"])
    assert page.get_by_role("link", name="Lasair").get_attribute("href").endswith(f"/{name}/")
    save_screenshot(page, "panel")


def test_a_server_that_stops_answering_is_reported_and_no_old_filters_rows_remain(page, dashboard):
    open_list(page, dashboard, "a")
    open_object(page, "a")
    expect(page.locator("#position")).to_be_visible()
    held_requests = []
    page.route("**/targets.json?*", lambda route: held_requests.append(route))
    expect(page.locator("#state")).to_have_text("Not updating")
    expect(page.locator("#panel-stale")).to_be_visible()
    expect(locate_ids(page)).to_have_text(["a"])
    page.get_by_label("Class").select_option("ii")
    expect(locate_ids(page)).to_have_count(0)

    dashboard.publish(encode_record("type-ii", **TYPE_II))
    page.route("**/targets.json?*", lambda route: route.continue_())
    held_requests[-1].continue_()
    expect(locate_ids(page)).to_have_text(["type-ii"])
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("width", [390, 830, 1280])
def test_every_column_and_the_open_object_fit_the_screen(page, dashboard, width):
    page.set_viewport_size({"width": width, "height": 800})
    open_list(page, dashboard, NEIGHBOURS[0])
    dashboard.publish(encode_record(NEIGHBOURS[1], days_to_peak=-120.0, source_age_days=2500.0))
    expect(locate_ids(page)).to_have_count(2)
    expect(page.locator("#health")).to_contain_text("Siteparanal")
    expect(page.locator("[data-label='Best UTC']").first).to_have_text("04:10")
    for label in ("P(Ia)", "P(other)", "Airmass", "Best UTC"):
        expect(page.locator(f"[data-label='{label}']").first).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    save_screenshot(page, f"list-{width}")
    open_object(page, NEIGHBOURS[0])
    expect(page.locator("#probabilities")).to_be_in_viewport(ratio=0.99)
    save_screenshot(page, f"object-{width}")
    page.get_by_role("button", name="Close").click()
    expect(page.locator("#probabilities")).to_be_hidden()


def test_an_invalid_filter_is_named_and_disables_the_list_and_the_export(page, dashboard):
    open_list(page, dashboard, "a")
    for label, text, cause in [
        ("Probability", "7", "min_probability must be in [0, 1], got 7"),
        ("Brighter than", "2o", "mag_limit"),
    ]:
        page.get_by_label(label).fill(text)
        expect(page.get_by_role("alert")).to_contain_text(cause)
        expect(locate_ids(page)).to_have_count(0)
        expect(page.locator("#export[href]")).to_have_count(0)
        dashboard.publish(encode_record("b", p_ia=0.6))
        page.get_by_label(label).fill("")
        expect(locate_ids(page)).to_have_text(["a", "b"])
    page.goto(f"{dashboard.url}?class=comet")
    expect(page.get_by_role("alert")).to_contain_text("got 'comet'")


def test_a_long_list_or_search_says_how_much_it_shows_and_exports_everything(
    page, dashboard, monkeypatch
):
    monkeypatch.setattr("firstlight_broker.observing.records._ROW_BATCH_SIZE", 400)
    page.goto(dashboard.url)
    dashboard.publish(*[encode_record(f"sn{n}", ra=30 + n / 20) for n in range(900)])
    expect(page.locator("#summary")).to_contain_text("The best 200 of 900 targets")
    page.get_by_label("Search").fill("sn")
    expect(page.locator("#summary")).to_contain_text("The first 200 of 900 found")
    expect(locate_ids(page)).to_have_count(200)
    assert len(download_rows(page)) == 900
    assert httpx.get(f"{dashboard.url}targets.csv", timeout=60).text.count("\n") == 901


def test_kafka_going_away_is_shown_and_the_last_list_stays(page, monkeypatch):
    monkeypatch.setattr(feed, "_PROBE_TIMEOUT_S", 1.0)
    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = cluster.list_topics(timeout=30).brokers.values()
    address = f"{broker.host}:{broker.port}"
    source = RecordSource(address, publish_values(address, "out", [encode_record("kept")]))
    with serve_dashboard(source, ModelRouter()) as url:
        page.goto(url)
        open_object(page, "kept")
        expect(page.locator("#figure-note")).to_contain_text("--redis")
        del cluster
        expect(page.get_by_role("alert")).to_contain_text(f"out from Kafka at {address}")
        expect(page.locator("#state")).to_have_text("Cut off")
        expect(locate_ids(page)).to_have_text(["kept"])
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
