"""Headless Chromium on a monitor's page."""

import os
import urllib.parse

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.remote.webelement import WebElement

from support import eventually, scratch


class Browser:
    def __init__(self, cleanup):
        options = webdriver.ChromeOptions()
        # Every name but loopback fails to resolve, so the page cannot lean on the internet.
        for flag in ("headless=new", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server",
                     "window-size=1440,1100", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                     f"user-data-dir={scratch()}"):
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        options.ignore_local_proxy_environment_variables()
        self.driver = webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)
        self.run = self.driver.execute_script
        cleanup(self.driver.quit)

    def open(self, monitor, view, **parameters):
        self.driver.get(f"{monitor.url}#/{view}?{urllib.parse.urlencode(parameters)}")

    def text(self):
        return self.run("return document.body.innerText")

    def shows(self, *texts):
        def probe():
            shown = self.text()
            assert all(text in shown for text in texts), f"{[t for t in texts if t not in shown]} not in:\n{shown}"
            return self.run("return document.querySelector('main').ariaBusy") == "false"
        eventually(probe)

    def rows(self, title: str) -> list[str]:
        """Of the table in the box with this title."""
        return self.run("""return [...document.querySelectorAll("section:not([hidden])")]
            .filter((box) => box.querySelector("h2")?.textContent === arguments[0])
            .flatMap((box) => [...box.querySelectorAll("tbody tr")].map((row) => row.innerText))""", title)

    def control(self, title: str, path: str) -> WebElement:
        return self.driver.find_element("xpath", f"//section[h2='{title}']//{path}")

    def count(self, selector):
        return self.run("return document.querySelectorAll(arguments[0]).length", selector)

    def click(self, selector, text=""):
        eventually(lambda: self.run(
            """const found = [...document.querySelectorAll(arguments[0])].find((each) => each.textContent.includes(arguments[1]));
               found?.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}));
               return Boolean(found);""", selector, text))

    def type(self, selector, text):
        self.driver.find_element("css selector", selector).send_keys(text)

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]

    def photograph(self, name):
        """Only if ONLOAD_SCREENSHOTS names a folder."""
        if os.environ.get("ONLOAD_SCREENSHOTS"):
            self.driver.save_screenshot(f"{os.environ['ONLOAD_SCREENSHOTS']}/{name}.png")
