"""The web pages, in a real browser."""

import pytest

from kerneljudge import KernelTime
from kerneljudge_api.web.pages.markup import highlighted
from tests.support.api_harness import FakeWorker, accepted, refused, started
from tests.support.harness import eventually

pytest.importorskip("selenium")
from selenium.webdriver import ActionChains, Keys

from tests.support.browser import chromium, resize

pytestmark = pytest.mark.slow

MARKUP = """</title></pre>"'><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{7*7}}"""
SOURCE = f"\nimport torch\n\n\ndef f():\n    return 1  # {MARKUP} {'wide ' * 60}\n"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def api(tmp_path, browser):
    resize(browser, 1100)
    browser.get_log("browser")
    with started(tmp_path) as api:
        yield api
        browser.get("about:blank")


def text(browser, selector="main"):
    return browser.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)


def focused(browser):
    return browser.execute_script("return document.activeElement.textContent")


def press(browser, key):
    ActionChains(browser).send_keys(key).perform()


def test_markup_stays_text_and_nothing_comes_from_elsewhere_and_all_fits_a_phone(api, browser):
    hostile = {"submitter": MARKUP, "source": SOURCE, "tags": [MARKUP]}
    kernels = [KernelTime(name=MARKUP + "k" * 300, own=True, launches=1, time_us=5)]
    right = api.judged(accepted(2, hardware=MARKUP, message=MARKUP, kernels=kernels), **hostile)
    api.judged(accepted(1, hardware=MARKUP), submitter="W" * 200)
    wrong = api.judged(refused("compile_error", MARKUP), **hostile, problem=None, reference=MARKUP)
    api.client.disqualify(wrong, MARKUP)
    worker = FakeWorker(api, hardware=MARKUP)
    waiting = api.submit(**hostile)
    paths = ["/", "/overall", "/queue", "/boards/mixed_gemm", "/problems/mixed_gemm", "/submissions"]
    paths += [f"/submissions?tag={MARKUP}", *(f"/submissions/{one}" for one in (right, wrong, waiting))]
    resize(browser, 360)
    for path in [*paths, "/docs"]:
        worker.heartbeat()
        browser.get(api.url + path)
        assert (MARKUP in text(browser)) == (path != "/docs"), path
        ran, intruders, width, loaded = browser.execute_script(
            """return [window.ran, document.querySelectorAll("img, body script").length,
                       document.documentElement.scrollWidth,
                       performance.getEntriesByType("resource").map(entry => entry.name)]"""
        )
        assert (ran, intruders, width) == (None, 0, 360), path
        assert len(loaded) >= 2
        assert all(name.startswith(api.url) for name in loaded)
    assert browser.get_log("browser") == []
    browser.get(f"{api.url}/submissions/{right}")
    assert (text(browser, ".code"), text(browser, ".code .k")) == (SOURCE, "def")
    browser.get(f"{api.url}/boards/{MARKUP}")
    assert "There is no problem named" in text(browser)
    assert "<img src=x" in text(browser)


def test_the_policy_stops_a_script_that_got_into_a_page(api, browser):
    browser.get(api.url)
    browser.execute_script(
        "const s = document.createElement('script'); s.text = 'window.ran = 1'; document.body.append(s)"
    )
    assert browser.execute_script("return window.ran") is None
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_a_board_is_reached_by_keyboard_and_updates_without_taking_the_focus(api, browser):
    first = api.judged(accepted(2), submitter="first")

    def tab_to(words):
        for _ in range(40):
            press(browser, Keys.TAB)
            if focused(browser).strip() == words:
                return
        pytest.fail(f"{words} cannot be reached")

    browser.get(api.url)
    tab_to("Skip to the content")
    press(browser, Keys.ENTER)
    tab_to("mixed_gemm")
    press(browser, Keys.ENTER)
    eventually(lambda: text(browser, "h1") == "mixed_gemm")
    tab_to("first")
    api.judged(accepted(2.5), submitter=MARKUP)
    eventually(lambda: MARKUP in text(browser, "tbody tr"))
    assert browser.execute_script("return [window.ran, document.querySelectorAll('circle').length]") == [
        None,
        2,
    ]
    assert focused(browser) == "first"
    press(browser, Keys.ENTER)
    eventually(lambda: first in text(browser))


def test_a_queued_submission_shows_its_position_and_then_its_verdict(api, browser):
    browser.get(f"{api.url}/submissions/{api.submit()}")
    assert "Queue position1" in text(browser)
    api.work(lambda job: refused(message="Off by one."))
    eventually(lambda: "Off by one." in text(browser))


def test_paging_and_the_filter_form_work(api, browser):
    api.client.submit_batch({"problem": "mixed_gemm", "source": "x", "submitter": f"s{n}"} for n in range(52))
    api.work(lambda job: accepted(1 + 1 / (1 + int(job.request.submitter[1:]))))
    for path, last in [("/boards/mixed_gemm", "s50"), ("/overall", "s5"), ("/submissions", "s1")]:
        browser.get(api.url + path)
        browser.find_element("css selector", "[rel=next]").click()
        assert last in text(browser, "tbody")
        assert len(browser.find_element("tag name", "tbody").find_elements("tag name", "tr")) == 2
    browser.find_element("name", "submitter").send_keys("s7", Keys.ENTER)
    eventually(
        lambda: (
            "submitter=s7" in browser.current_url
            and len(browser.find_elements("css selector", "tbody tr")) == 1
        )
    )


def test_a_token_works_as_the_password_and_a_lost_connection_is_reported(tmp_path, browser):
    with started(tmp_path, token="common", maintainer_token="keeper") as api:
        browser.get(api.url.replace("//", "//me:common@") + "/queue")
        api.client.submit({"problem": "softmax", "source": "x", "submitter": "newcomer"})
        eventually(lambda: "newcomer" in text(browser))
    eventually(lambda: "does not answer" in text(browser, "#connection"))
    browser.get("about:blank")


@pytest.mark.parametrize("source", ["\n" * 50_000 + "<b>", "<b>" * 2000, "<b>\n" * 200_000], ids=len)
def test_source_that_is_slow_to_highlight_is_left_for_the_template_to_escape(source):
    assert type(highlighted(source)) is str
