"""The pages on which a site's operator chooses its files, mends its columns and sets its policy."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

import flask
from werkzeug.wrappers import Response

from robfed.web.server import done, render
from robfed_client.kit import SETTINGS_FILE, read_settings
from robfed_client.privacy.keyring import Keyring
from robfed_client.settings import ClientSettings
from robfed_client.site import columns
from robfed_client.site.checking import FileCheck, check_file
from robfed_client.site.joining import open_keyring
from robfed_client.site.station import Station
from robfed_client.site.wording import TASKS
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError, RobfedError

LISTED_ENTRIES = 500

# The keys of `[data]` that the page asks for, each with its label and its type.
_LAYOUT = {
    "sheet": ("Sheet", str),
    "skip_rows": ("Rows to skip", int),
    "delimiter": ("Between cells", str),
    "decimal": ("Decimal mark", str),
    "date_format": ("Dates", str),
    "encoding": ("Text", str),
}
_LIMITS = {"min_rows": int, "min_count": int, "epsilon": float}


class SettingsPages:
    """The forms of a site's page. Each ends in one call of the station."""

    def __init__(self, station: Station) -> None:
        self._station = station

    def add_to(self, app: flask.Flask) -> None:
        app.get("/choose/<any(kit, data, validation):role>")(self.browse)
        app.post("/choose/<any(kit, data, validation):role>")(self.choose)
        for view in self.data, self.permissions:
            app.get(f"/{view.__name__}")(view)
        for action in self.mend, self.describe_file, self.permit, self.accept_key:
            app.post(f"/{action.__name__}")(action)

    def browse(self, role: str) -> str:
        """Lists a folder. A browser's own dialog would hand over a copy, not the file's place."""
        kit = self._station.choices.kit
        folder = _typed_path(flask.request.args.get("folder") or str(kit.parent if kit else "."))
        paths = (
            path for path in folder.iterdir() if path.name[0] != "." and os.access(path, os.R_OK)
        )
        entries = sorted(islice(paths, LISTED_ENTRIES + 1), key=lambda path: path.name.lower())
        return render(
            "web/site_browse.html",
            station=self._station,
            role=role,
            folder=folder,
            folders=[path for path in entries if path.is_dir()],
            files=[path for path in entries if path.is_file()],
            is_kit=(folder / SETTINGS_FILE).exists(),
            is_cut=len(entries) > LISTED_ENTRIES,
        )

    def choose(self, role: str) -> Response:
        path = _typed_path(flask.request.form["path"])
        if role == "kit":
            self._station.open_kit(path)
            return done("The kit is open.")
        self._station.choose_file("data" if role == "data" else "validation", path)
        return done(f"The site reads {path.name}, where it lies, afresh for each run.", "data")

    def data(self) -> str:
        station, choices = self._station, self._station.choices
        reading, problem = self._reading()
        check = None
        if reading and choices.kit and choices.data:
            try:
                check = check_file(
                    choices.kit, choices.data, choices.validation, station.policy_file
                )
            except RobfedError as error:
                check = FileCheck([], error)
        return render(
            "web/site_data.html",
            station=station,
            reading=reading,
            problem=problem,
            check=check,
            layout=_LAYOUT,
            tables=self._tables() if reading or problem else None,
            needs_validation=bool(choices.kit) and self._kit().task.weighs_rows,
        )

    def mend(self) -> Response:
        form = flask.request.form
        fields = map(form.getlist, ("column", "missing", "factor", "offset"))
        mends = {
            name: columns.Mend(
                tuple(filter(None, map(str.strip, codes.split(";")))),
                _parsed(factor, float, f"The factor of {name}"),
                _parsed(offset, float, f"The offset of {name}"),
            )
            for name, codes, factor, offset in zip(*fields, strict=False)
        }
        self._station.amend_policy(columns.mended(self._tables(), mends))
        return done("Saved. The table shows the columns as they are read now.", "data")

    def describe_file(self) -> Response:
        form = flask.request.form
        changes = {
            f"data.{key}": _parsed(form[key], kind, key) for key, (_, kind) in _LAYOUT.items()
        }
        pairs = (line.rpartition("=") for line in form["rename"].splitlines() if line.strip())
        if (
            renamed := {old.strip(): new.strip() for old, _, new in pairs}
        ) != self._tables().rename:
            changes["data.rename"] = renamed
        self._station.amend_policy(changes)
        return done("Saved, and the file is read again.", "data")

    def permissions(self) -> str:
        station, policy = self._station, self._station.policy()
        reading, problem = self._reading()
        names = [column.own_name for column in reading.columns] if reading else []
        kit = self._kit() if station.choices.kit else None
        return render(
            "web/site_permissions.html",
            station=station,
            policy=policy,
            problem=problem,
            columns=columns.ticks(names, policy.columns),
            tasks=columns.ticks(list(TASKS), policy.tasks),
            words=TASKS,
            kit_group=kit and kit.data.group,
            unaccepted=columns.unaccepted_reading(kit, policy) if kit else {},
            keyring=self._keyring() if station.has_certificate else None,
        )

    def permit(self) -> Response:
        form = flask.request.form
        changes: dict[str, Any] = {"ask_first": "ask_first" in form}
        changes |= {key: form.getlist(key) for key in form.getlist("lists")}
        changes |= {key: _parsed(form[key], kind, key) for key, kind in _LIMITS.items()}
        if "group" in form:
            changes["group"] = form["group"].strip() or None
        if "accept_reading" in form:
            reading = columns.unaccepted_reading(self._kit(), self._station.policy())
            changes |= {f"data.{key}": value for key, value in reading.items()}
        self._station.amend_policy(changes)
        return done(f"Saved in {self._station.policy_file}. It applies from now on.")

    def accept_key(self) -> Response:
        form = flask.request.form
        self._keyring().partners.accept(form["partner"], form["fingerprint"])
        self._station.choose()
        return done("The partner's new key is accepted.", "permissions")

    def _kit(self) -> ClientSettings:
        if self._station.choices.kit is None:
            raise InputError("Open a kit or an invitation first.")
        return read_settings(self._station.choices.kit)

    def _tables(self) -> TableSettings:
        return columns.reading_settings(self._kit(), self._station.policy())

    def _keyring(self) -> Keyring:
        station, choices = self._station, self._station.choices
        if choices.kit is None:
            raise InputError("Open a kit or an invitation first.")
        out, policy = station.launch.out, station.policy_file
        return open_keyring(choices.kit, station.identity(), out, policy, choices.data)

    def _reading(self) -> tuple[columns.FileReading | None, str | None]:
        """Returns the file's columns, or the reason why it cannot be read."""
        choices = self._station.choices
        if choices.kit is None or choices.data is None or self._kit().task.reads_datasets:
            return None, None
        try:
            return columns.read_columns(self._kit(), self._station.policy(), choices.data), None
        except RobfedError as error:
            return None, str(error)


def _typed_path(text: str) -> Path:
    """Returns a path as people paste it. Windows's "Copy as path" puts it in quotes."""
    try:
        return Path(text.strip().strip('"')).expanduser().resolve()
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot find {text}: {error}") from error


def _parsed(text: str, kind: type, what: str) -> Any:
    try:
        return kind(text) if text.strip(" ") else None
    except ValueError:
        raise InputError(f"{what} must be a number, such as 2 or 0.5, and not {text!r}.") from None
