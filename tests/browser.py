"""Drives headless Chromium and Firefox through Selenium. The fixtures are `browser` and `chromium`.

Chromium has WebGL in software, and Firefox has none.
"""

import base64
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.support.wait import WebDriverWait

A4 = (21.0, 29.7)

# Runs before each page's own scripts, whatever its security policy.
_RECORD_PROBLEMS = """() => {
  const problems = (window.problems = []);
  addEventListener("error", (event) => problems.push(`${event.message} ${event.error?.stack}`));
  addEventListener("unhandledrejection", (event) => problems.push(`${event.reason} ${event.reason?.stack}`));
  addEventListener("securitypolicyviolation", (event) => problems.push(`blocked: ${event.blockedURI}`));
  console.error = console.warn = (...words) => problems.push(words.join(" "));
}"""


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = _program("chromium", "google-chrome"), True
    flags = ["headless", "no-first-run", "disable-quic", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", "no-proxy-server", "host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["disable-gpu", "enable-unsafe-swiftshader"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags:
        options.add_argument(f"--{flag}")
    # Given the driver's path, Selenium downloads nothing.
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = _program("firefox-esr", "firefox"), True
    options.add_argument("--headless")
    preferences = {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "dom.w3c_touch_events.enabled": 1,
        "webgl.disabled": True,
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


class Browser:
    """One tab. A place is (x, y) in CSS pixels from the viewport's top left corner."""

    def __init__(self, name):
        self.name, self.driver = name, {"chromium": _chromium, "firefox": _firefox}[name]()
        self.driver.script.add_preload_script(_RECORD_PROBLEMS)

    def close(self):
        self.driver.quit()

    def open(self, path, width=1366, height=650):
        self.resize(width, height)
        self.driver.get(path.as_uri())
        return self

    def resize(self, width, height):
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle, viewport={"width": width, "height": height}
        )

    def run(self, script, *arguments):
        """Runs a function's body in the page, and gives its result. A promise is awaited."""
        return self.driver.execute_script(script, *arguments)

    def wait(self, condition):
        """Waits until a JavaScript expression is true, and gives its value."""
        waiting = WebDriverWait(self.driver, 60, poll_frequency=0.05)
        return waiting.until(lambda _: self.run(f"return {condition}"), condition)

    def problems(self):
        """Lists the page's script errors, console warnings and breaches of its security policy."""
        return self.run("return window.problems")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def find_all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def box(self, selector):
        """Gives an element's left, top, right, bottom, width and height in the viewport."""
        return self.run("return arguments[0].getBoundingClientRect().toJSON()", self.find(selector))

    def point_at(self, place):
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(*place)
        actions.perform()

    def click(self, place, times=1):
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(*place)
        for _ in range(times):
            actions.pointer_action.click()
        actions.perform()

    def drag(self, start, end, button=0):
        """Drags with the mouse. Button 2 is the right one."""
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(*start).pointer_down(button)
        for place in _path(start, end):
            actions.pointer_action.move_to_location(*place)
        actions.pointer_action.pointer_up(button)
        actions.perform()

    def scroll(self, place, down):
        """Turns the wheel by so many pixels."""
        actions = ActionBuilder(self.driver, duration=0)
        actions.wheel_action.scroll(*map(int, place), delta_y=down)
        actions.perform()

    def touch(self, *strokes):
        """Puts a finger on the start of each (start, end), moves them together, and lifts them."""
        actions = ActionBuilder(self.driver, duration=0)
        for number, (start, end) in enumerate(strokes):
            finger = actions.add_pointer_input("touch", f"finger {number}")
            finger.create_pointer_move(0, *start)
            finger.create_pointer_down(button=0)
            for place in _path(start, end) if start != end else []:
                finger.create_pointer_move(0, *place)
            finger.create_pointer_up(0)
        actions.perform()

    def press(self, *keys):
        """Types into the element that has the focus. Selenium's `Keys` has the special ones."""
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def screenshot(self, path):
        path.write_bytes(self.driver.get_screenshot_as_png())

    def pdf(self, margin=2.54, paper=A4):
        """Prints the page. Lengths are in centimetres. The page's own `@page` margins come first."""
        options = PrintOptions()
        options.page_width, options.page_height = paper
        options.margin_top = options.margin_bottom = options.margin_left = options.margin_right = margin
        options.shrink_to_fit = False
        return base64.b64decode(self.driver.print_page(options))


def _path(start, end, steps=3):
    return [[a + (b - a) * (i + 1) / steps for a, b in zip(start, end, strict=True)] for i in range(steps)]
