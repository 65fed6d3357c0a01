"""Uses the interactive page as a person does, and reads what it shows."""

import re

import numpy as np
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import verifier

_PLOT = "document.getElementById('plot')"
_NUMBER = r"-?[\d.]+(?:e[-+]?\d+)?"


def values_in(text):
    """Reads each `name = number` that starts no formula. Of two with one name, the first counts."""
    found = re.findall(rf"(\w+) = ({_NUMBER})(?![\d*]| [a-z]+\d* [-+]| [-+])", text)
    return {name: float(value.rstrip(".")) for name, value in reversed(found)}


def value_of(formula, point):
    """Evaluates a law's right-hand side or a rule, as the page writes it."""
    code = re.sub(r"(?<=\d) (?=[a-z])", "*", formula).replace("≤", "<=").replace("≥", ">=")
    return eval(code, {"tanh": np.tanh}, point)


class Page:
    def __init__(self, browser, result, folder, *size):
        self.browser = browser.open(verifier.draw(result, folder / "page.html"), *size)
        self.settle()

    def settle(self):
        self.browser.wait(f"problems.length || {_PLOT}.ariaBusy === 'false'")
        assert not self.browser.problems()

    def text(self, selector):
        self.settle()
        return self.browser.find(selector).text

    def press(self, selector):
        self.browser.find(selector).click()
        self.settle()

    def show(self, view):
        self.press(f"#views [name={view}]")

    def choose(self, name, text):
        Select(self.browser.find(f"select[name={name}]")).select_by_visible_text(text)
        self.settle()

    def type(self, position, value):
        field = self.browser.find(f"#value-{position}")
        field.send_keys(Keys.CONTROL, "a")
        field.send_keys(str(value), Keys.ENTER)
        self.settle()

    def fields(self):
        return [float(field.get_property("value")) for field in self.browser.find_all("input[type=number]")]

    def disabled(self):
        return set(
            self.browser.run("return [...document.querySelectorAll(':disabled')].map(e => e.name || e.id)")
        )

    def plotted(self, path):
        """Reads a part of what Plotly was given, such as `layout.xaxis`."""
        return self.browser.run(f"return {_PLOT}.{path}")

    def ranges(self):
        """[x and y, low and high]"""
        self.settle()
        axes = "layout.scene" if self.plotted("layout.scene !== undefined") else "layout"
        return np.array([self.plotted(f"{axes}.{name}axis.range") for name in "xy"])

    def wait_for_other_ranges(self, before):
        """Plotly ends a zoom by the wheel only after a pause."""
        self.browser.wait(f"{_PLOT}.layout.xaxis.range[0] !== {before[0, 0]}")
        self.browser.wait(f"!{_PLOT}._fullLayout._replotting")
        return self.ranges()

    def at(self, across, up):
        """Gives the place on the screen for shares of the plot's width and height."""
        box = self.browser.box(".nsewdrag" if self.browser.find_all(".nsewdrag") else "#plot")
        return round(box["left"] + across * box["width"]), round(box["bottom"] - up * box["height"])

    def place_of(self, x, y):
        (left, right), (bottom, top) = self.ranges()
        return self.at((x - left) / (right - left), (y - bottom) / (top - bottom))

    def tip_at(self, place):
        self.browser.run("document.getElementById('tip').textContent = ''")
        self.browser.point_at(place)
        return self.browser.wait("document.getElementById('tip').textContent")
