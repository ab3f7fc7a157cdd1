"""Pages in a real browser. With ROBFED_SCREENSHOTS naming a folder, `look` saves each state."""

import os
import re
import shutil
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from support.federation import until


def address_of(said):
    """`said` returns what a process has printed so far."""
    return until(lambda: re.search(r"http://\S+", said()), "the address is printed")[0]


def get(address, method="GET", **headers):
    """Returns the status and the text. It goes through no proxy, and sends the headers as given."""
    parts = urlsplit(address)
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    assert found, "install Chromium, as with: apt-get install chromium"
    return found


def look(page, state):
    """Checks what must hold of every page."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), state
    assert page.evaluate("window.injected === undefined"), state
    unnamed = """[...document.querySelectorAll('input:not([type=hidden])')]
        .filter(input => !input.labels.length && !input.ariaLabel).length"""
    assert page.evaluate(unnamed) == 0, state
    if folder := os.environ.get("ROBFED_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{state}.png"), full_page=True)


def press(page, name):
    """Reaches a button or a link with the Tab key alone, and presses Enter."""
    target = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first
    target.wait_for()
    for _ in range(200):
        if target.evaluate("element => element === document.activeElement"):
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard cannot reach {name}")
