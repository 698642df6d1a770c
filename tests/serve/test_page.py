"""The chat page, in headless Chromium."""

import shutil

import pytest
from running_server import wait_until
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from tool_models import JSON_CALLS, turns, write_scripted_model

REFUSING = "{% if messages[-1].content == 'forbidden' %}{{ raise_exception('not <b>this</b>') }}{% endif %}"
TEMPLATE = REFUSING + turns(JSON_CALLS)
MARKDOWN = """## Espresso

A **doppio** is *two* shots, ~~not one~~, at `9 bar`: see [the guide](https://example.org/a_(b)).
It keeps snake_case_names, 2 * 3 * 4 and \\*stars\\*.

3. Grind
   - finely
   - evenly

4. Brew
   ```sh
   brew --shots 2
   ```

| Drink | Shots | Notes, which are long enough to need more room than a telephone has |
|:--|--:|---|
| Doppio | 2 | `a \\| b` |

> *Café **au** lait*, **_hot_** and **so *good***

```python
if a < b and "<b>":
    print("**this line is long enough to need more room than a telephone has**")
```
"""
MARKUP = """<img src=x onerror="document.title='x'"><script>document.title='x'</script>
![picture](https://example.org/a.png) [run](javascript:alert(1)) [data](data:text/html,a) [here](/health)
"""


def write_model(folder, *reply, **options):
    write_scripted_model(folder, TEMPLATE, reply, **options)
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    data = MARKDOWN.encode()
    pieces = [data[start : start + 40] for start in range(0, len(data), 40)]
    return [
        write_model(root / "writer", "<think>", b"They want <i>coffee</i>.", "</think>", *pieces),
        write_model(root / "markup", MARKUP.encode(), b"> " * 3000 + b"\n\n" + b"*a [b " * 3000),
        write_model(root / "endless", b"on ", b"and ", then=b"on "),
    ]


@pytest.fixture(scope="module")
def server(start, models, served):
    with start(*models, served["lookup"]) as running:
        yield running


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get_log("browser")
        browser.get(url)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector, name="textContent"):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node[arguments[1]])"
        return self.browser.execute_script(script, selector, name)

    def wait_for(self, selector):
        wait_until(lambda: self.texts(selector))

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def choose(self, model):
        self.wait_for("option")
        self.find(f'option[value="{model}"]').click()
        self.find("#message").click()

    def ask(self, *keys):
        count = len(self.texts(".assistant"))
        self.press(*keys, Keys.ENTER)
        wait_until(lambda: len(self.texts(".assistant:not([aria-busy])")) > count)

    def record_requests(self):
        self.browser.execute_script(
            "const send = fetch; window.bodies = [];"
            "window.fetch = (path, options) => (bodies.push(JSON.parse(options.body)), send(path, options))"
        )

    def requests(self):
        return self.browser.execute_script("return bodies")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("Chromium's driver is not installed")
    options = webdriver.ChromeOptions()
    # Its sandbox does not start in a container. No name resolves, so nothing can leave the machine.
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser, server):
    return Page(browser, server.url)


def test_markdown_becomes_lists_tables_and_code(page):
    page.choose("writer")
    assert sorted(page.texts("option")) == ["endless", "markup", "writer"]
    page.ask("Coffee?")
    assert page.texts("h3, .answer > p > :is(strong, em, del)") == ["Espresso", "doppio", "two", "not one"]
    assert page.texts(".answer a", "href") == ["https://example.org/a_(b)"]
    assert page.texts(".answer > p")[0].endswith("snake_case_names, 2 * 3 * 4 and *stars*.")
    assert (page.texts("ol", "start"), page.texts("ol > li > ul > li")) == ([3], ["finely", "evenly"])
    assert page.texts("ol > li:nth-child(2) pre") == ["brew --shots 2"]
    assert (page.texts("td"), page.texts("td.right")) == (["Doppio", "2", "a | b"], ["2"])
    assert page.texts("blockquote") == ["Café au lait, hot and so good"]
    assert page.texts("blockquote :is(em > strong, strong > em)") == ["au", "hot", "good"]
    assert page.browser.get_log("browser") == []

    page.browser.set_permissions("clipboard-read", "granted")
    page.find(".answer > figure button").click()
    wait_until(lambda: "Copied" in page.texts("figure button"))
    copied = page.browser.execute_script("return navigator.clipboard.readText()")
    assert copied == MARKDOWN.split("```python\n")[1].removesuffix("\n```\n")


def test_reasoning_is_folded_and_goes_back_with_the_history(page):
    page.choose("writer")
    page.record_requests()
    page.ask("One", Keys.SHIFT, Keys.ENTER, Keys.NULL, "two")
    assert page.find("details").text == "Reasoning"
    page.find("summary").send_keys(Keys.ENTER)
    assert page.find("details div").text == "They want <i>coffee</i>."
    assert page.texts("footer")[0].startswith(f"writer · {4 + -(-len(MARKDOWN.encode()) // 40)} tokens")

    page.choose("writer")
    page.ask("More")
    page.find("#clear").click()
    page.ask("Anew")
    first, second, third = page.requests()
    reply = {"role": "assistant", "content": MARKDOWN, "reasoning_content": "They want <i>coffee</i>."}
    assert second["messages"] == [
        {"role": "user", "content": "One\ntwo"},
        reply,
        {"role": "user", "content": "More"},
    ]
    assert third["messages"] == [{"role": "user", "content": "Anew"}]
    assert first["prompt_cache_key"] == second["prompt_cache_key"]

    page.browser.refresh()
    page.choose("writer")
    page.record_requests()
    page.ask("Again")
    assert page.requests()[0]["prompt_cache_key"] != first["prompt_cache_key"]


def test_a_models_text_stays_text(page):
    page.choose("markup")
    page.ask("<b>mine</b>")
    assert page.texts(".user") == ["<b>mine</b>"]
    assert page.texts(".answer > p")[0].startswith(MARKUP.split("\n")[0])
    assert page.texts("main :is(img, script, b)") == []
    assert page.texts("main a", "href") == ["https://example.org/a.png"]
    assert (page.browser.title, page.browser.get_log("browser")) == ("doppio", [])


def test_the_policy_lets_no_string_become_html(page):
    script = "try { document.body.innerHTML = '<b>' } catch (error) { return error.message }"
    assert "TrustedHTML" in page.browser.execute_script(script)


def test_a_reply_streams_and_escape_stops_it(page, server):
    page.choose("endless")
    page.press("Go", Keys.ENTER)
    wait_until(lambda: "tokens/s" in "".join(page.texts("[aria-busy] footer")))
    page.press(Keys.ESCAPE)
    page.wait_for(".assistant:not([aria-busy])")
    assert page.texts("footer")[0].endswith("tokens/s · stopped")
    assert page.texts(".answer")[0].startswith("on and")
    assert (page.find("#send").is_displayed(), page.find("#stop").is_displayed()) == (True, False)
    server.wait_for_requests(0)


def test_an_error_is_shown_and_the_message_is_not_lost(page):
    page.choose("writer")
    page.press("forbidden", Keys.ENTER)
    wait_until(lambda: "not <b>this</b>" in page.find("#error").text)
    assert (page.texts("#message", "value"), page.texts("article")) == (["forbidden"], [])
    page.ask("?")
    assert (page.texts(".user"), page.find("#error").text) == (["forbidden?"], "")


def test_it_asks_for_the_key_until_it_is_right(browser, start, models):
    with start(models[0], environment={"DOPPIO_API_KEY": "secret"}) as locked:
        page = Page(browser, locked.url)
        page.wait_for("dialog[open]")
        page.press("guess", Keys.ENTER)
        wait_until(lambda: "wrong" in page.find("dialog").text)
        page.press("secret", Keys.ENTER)
        page.choose("writer")
        page.ask("Coffee?")
        assert page.texts("h3") == ["Espresso"]
        assert locked.request("/page/..%2fhealth")[0] == 404


def test_an_image_is_sent_to_a_model_that_takes_it(browser, start, models, doppio, tmp_path):
    from PIL import Image
    from tiny_image_models import write_image_model

    if not doppio.json("info")["use"]["opencv"]:
        pytest.skip("this build decodes no images")
    write_image_model("gemma3", tmp_path / "seeing")
    Image.new("RGB", (60, 40), "teal").save(tmp_path / "teal.png")
    with start(models[0], tmp_path / "seeing", "--context", 256) as server:
        page = Page(browser, server.url)
        page.choose("writer")
        assert not page.find("#attach").is_displayed()
        page.choose("seeing")
        assert page.find("#attach").is_displayed()
        page.record_requests()
        page.find("#files").send_keys(str(tmp_path / "teal.png"))
        page.wait_for("#attachments img")
        page.find("#message").click()
        page.ask("See")
        assert [part["type"] for part in page.requests()[0]["messages"][0]["content"]] == [
            "image_url",
            "text",
        ]
        assert (page.texts(".user img", "naturalWidth"), page.find("#error").text) == ([60], "")


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_it_fits_the_window_in_the_systems_colours(page, width, scheme, tmp_path):
    emulate = page.browser.execute_cdp_cmd
    emulate(
        "Emulation.setDeviceMetricsOverride",
        {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False},
    )
    emulate("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
    page.choose("writer")
    page.ask("What is a doppio?")
    page.browser.save_screenshot(tmp_path / "page.png")
    assert page.texts("html, main", "scrollWidth") == page.texts("html, main", "clientWidth")
    red = int(page.find("body").value_of_css_property("background-color").split("(")[1].split(",")[0])
    assert (red > 128) == (scheme == "light")
    emulate("Emulation.clearDeviceMetricsOverride", {})
