"""The release of robfed that is installed."""

from importlib.metadata import version

VERSION = version("robfed")
