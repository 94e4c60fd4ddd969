"""The app and host that a command works on, and its client."""

import os
from pathlib import Path

from sagastream import hosts, logs
from sagastream.app import App
from sagastream.cli import options, target
from sagastream.cli.onlooker import Onlooker
from sagastream.client import Client, connect
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import Settings


class Scope:
    def __init__(self, **settings: object) -> None:
        logs.configure("warning")
        self.settings = Settings.load(url=options.given("url"), **settings)
        self.app = self._find_app()
        self.catalog = self.app.catalog if isinstance(self.app, App) else None

    def _find_app(self) -> App | str:
        if named := options.given("app") or os.environ.get("SAGASTREAM_APP"):
            return target.find_app(named)
        if target.holds_app(Path()):
            return target.find_app(".")
        if len(names := self._embedded_apps()) == 1:
            return names[0]
        raise UsageError(
            "this folder has no app.py or entity files: name the app with --app or SAGASTREAM_APP, "
            "or make one with `sagastream init`"
        )

    def _embedded_apps(self) -> list[str]:
        if hosts.is_kafka(self.settings):
            return []
        from sagastream.topics.local.folder import apps_in

        return apps_in(self.settings.url)

    def code(self) -> App:
        if isinstance(self.app, str):
            raise UsageError(f"this needs the app's code, and {self.app!r} is only a name: give --app a file or folder")
        self.app.check()
        return self.app

    def client(self) -> Client:
        """For commands that change something. On the embedded host, with the code, the engine runs meanwhile."""
        return connect(self.app, self.settings.url)

    def onlooker(self) -> Onlooker:
        """For commands that only read."""
        if isinstance(self.app, str) and not hosts.is_kafka(self.settings):
            names = self._embedded_apps()
            if self.app not in names:
                others = f", which has {', '.join(names)}" if names else ""
                raise UsageError(
                    f"{self.app!r} is no file or folder, and no app in {self.settings.url}{others}: "
                    "check --app and --url"
                )
        log = hosts.open_log(self.catalog or str(self.app), self.settings, processes=False)
        return Onlooker(self.app, self.settings, log, cache=hosts.cache_folder(self.settings), owns_log=True)

    def reader(self) -> Client:
        return Client(self.onlooker())
