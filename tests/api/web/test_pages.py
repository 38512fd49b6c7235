"""The web pages, in a real browser."""

import pytest

from kerneljudge import KernelTime
from kerneljudge_api.web.pages.markup import highlighted
from tests.support.api_harness import FakeWorker, accepted, bearer, refused, started
from tests.support.harness import eventually
from tests.support.kernels import RELU

pytest.importorskip("selenium")
from selenium.webdriver import ActionChains, Keys

from tests.support.browser import chromium, is_on_screen, resize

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
    text_of_problem = f"{f'{MARKUP} [a](javascript:alert(1)) ![b](/static/icon.svg)'!r}\n{RELU}"
    api.client.put_problem("w" * 200, text_of_problem, reason=MARKUP, closes_at="2999-01-01")
    api.client.put_problem("mixed_gemm", closes_at="2999-01-01", reason=MARKUP)
    paths = ["/", "/overall", "/queue", "/boards/mixed_gemm", "/problems/mixed_gemm", "/submissions"]
    paths += [f"/submissions?tag={MARKUP}", *(f"/submissions/{one}" for one in (right, wrong, waiting))]
    paths += [f"/problems/{'w' * 200}", f"/login?next={MARKUP}"]
    resize(browser, 360)
    for path in [*paths, "/docs"]:
        worker.heartbeat()
        browser.get(api.url + path)
        assert (MARKUP in text(browser)) == (not path.startswith(("/docs", "/login"))), path
        ran, intruders, width, loaded = browser.execute_script(
            """return [window.ran, document.querySelectorAll("img, body script, [href^=javascript]").length,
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
    tab_to("1 entry")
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
    assert "It is waiting for a worker; none is taking jobs." in text(browser)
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
    browser.find_element("name", "submitter").send_keys("S7", Keys.ENTER)
    eventually(
        lambda: (
            "submitter=S7" in browser.current_url
            and len(browser.find_elements("css selector", "tbody tr")) == 1
        )
    )


def sign_in(browser, key):
    browser.find_element("name", "key").send_keys(key, Keys.ENTER)


@pytest.mark.parametrize("width", [1100, 360], ids=["desktop", "phone"])
def test_a_visitor_learns_how_to_get_a_key_signs_in_and_out_and_is_told_of_a_revocation(
    tmp_path, browser, width
):
    resize(browser, width, 500)
    with started(tmp_path, maintainer_token="keeper", contact="Ask *the organisers*.") as api:
        key = api.client.create_key("ann")
        browser.get(f"{api.url}/queue")
        assert (text(browser, "h1"), text(browser, ".contact em")) == ("Sign in", "the organisers")
        sign_in(browser, "wrong")
        eventually(lambda: "That key is wrong" in text(browser))
        sign_in(browser, key.secret)
        eventually(lambda: text(browser, "h1") == "Queue")
        assert (text(browser, "#account span"), browser.execute_script("return document.cookie")) == (
            "Signed in as ann",
            "",
        )
        browser.find_element("css selector", "#account button").click()
        eventually(lambda: text(browser, "h1") == "Sign in")
        sign_in(browser, key.secret)
        eventually(lambda: "How to submit" in text(browser))
        browser.execute_script("scrollTo(0, 1e6)")
        api.client.revoke_key(key.id)
        eventually(lambda: "your key was revoked" in text(browser, "#connection"))
        assert (is_on_screen(browser, "#connection"), text(browser, "#account").strip()) == (True, "")
    eventually(lambda: "does not answer" in text(browser, "#connection"))
    browser.delete_all_cookies()
    browser.get("about:blank")


@pytest.mark.parametrize("width", [1100, 360], ids=["desktop", "phone"])
def test_without_a_key_a_visitor_finds_a_problem_its_command_its_leaders_and_its_changes(
    tmp_path, browser, width
):
    resize(browser, width)
    with started(tmp_path, token="common", maintainer_token="keeper", public_boards=True) as api:
        api.headers.update(bearer("common"))
        for name, speedup in {"W" * 200: 2, "second": 2, "cheat": 9}.items():
            last = api.judged(accepted(speedup), submitter=name, source=name)
        api.client.disqualify(last, "It reads the answers.")
        browser.get(f"{api.url}/?utm_source=chat")
        browser.find_element("name", "search").send_keys("MIXED gelu", Keys.ENTER)
        eventually(lambda: len(browser.find_elements("css selector", "tbody tr")) == 1)
        row = browser.find_element("css selector", "tbody tr").text
        assert all(part in row for part in ("WWW", "second (tied)", "2.000", "NVIDIA H100"))
        assert is_on_screen(browser, ".leaders bdi:last-of-type")
        browser.find_element("link text", "mixed_gemm").click()
        assert (text(browser, ".statement h2"), text(browser, ".statement .code .k")) == ("Task", "def")
        browser.find_element("css selector", "[data-copy]").click()
        eventually(lambda: text(browser, "[data-copy]") != "Copy")
        assert text(browser, ".command pre") == f"kerneljudge submit mixed_gemm kernel.py --url {api.url}"
        browser.find_element("link text", "Leaderboard").click()
        assert all(is_on_screen(browser, f"tbody tr > :nth-child({column})") for column in range(1, 8))
        assert (
            "by cheat was disqualified. It reads the answers."
            in browser.find_element("css selector", ".changes").text
        )
        browser.find_element("link text", "A submission").click()
        sign_in(browser, "keeper")
        eventually(lambda: "Disqualified. It reads the answers." in text(browser, "#rank"))
        assert (browser.find_elements("css selector", ".badge.good"), text(browser, ".lines")) == ([], "1")
        browser.find_element("link text", "Submissions").click()
        assert all(is_on_screen(browser, f"tbody tr > :nth-child({column})") for column in range(1, 7))
        browser.delete_all_cookies()
        browser.get("about:blank")


@pytest.mark.parametrize("source", ["\n" * 50_000 + "<b>", "<b>" * 2000, "<b>\n" * 200_000], ids=len)
def test_source_that_is_slow_to_highlight_is_left_for_the_template_to_escape(source):
    assert type(highlighted(source)) is str
