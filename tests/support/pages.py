"""Reads a report as a browser would."""

from html.parser import HTMLParser

HOSTILE = '"><script>alert(1)</script>{{ 7*7 }}\u202e\x1b[2J'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]

    def check_inert(self):
        assert not {tag for tag, _ in self.tags} & {"script", "img", "link", "iframe", "object"}
        for _, attributes in self.tags:
            assert not any(name.startswith("on") or name == "src" for name in attributes)
            assert attributes.get("href", "#").startswith("#")
        assert not any(sign in self.text for sign in ("url(", "@import", "\u202e", "\x1b"))
