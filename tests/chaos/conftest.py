import contextlib
import re
import shutil
from collections import defaultdict

import pytest
from chaos.outside import Events, Sender, dead_letters
from support.kafka import Site
from support.pods import Fleet, await_members


class Deployment(Fleet):
    """A copy of an app under a name of its own, with its pods and the plain clients around it."""

    def __init__(self, site, source, **settings):
        code = shutil.copytree(source.parent, site.folder / "code") / source.name
        code.write_text(re.sub(r'App\("\w+"', f'App("{site.app}"', source.read_text()))
        super().__init__(site.folder, code, site.address, **settings)
        self.site = site
        self.history = defaultdict(list)
        self.command("dead-letters")  # creates the topics
        site.callback(site.delete_topics)
        self.sender = self.producer(partitioner="murmur2_random")
        events = Events(site.address, site.app, lambda event: self.history[event.key].append(event))
        self.events = self.enter_context(contextlib.closing(events))

    def producer(self, **properties):
        return Sender(self.site.address, self.site.app, **properties)

    def await_workers(self, count):
        """Their group can settle later than the processors'."""
        await_members(self.site.address, self.site.name("workers"), count)

    def results(self, run_ids):
        """Of runs that must complete."""
        endings = self.events.ended(run_ids)
        assert [ending for ending in endings if ending.type != "run.completed"] == []
        return [ending.payload.get("result") for ending in endings]

    def check(self):
        """Stops the pods, and checks that no event was doubled or dropped and that nothing was refused."""
        alive = [pod for pod in self.pods if pod.process.poll() is None]
        assert [(pod.ready().stop(), pod.errors()) for pod in alive] == [(0, [])] * len(alive)
        self.events.catch_up()
        assert self.events.flaws == []
        assert dead_letters(self.site.address, self.site.app) == []


@pytest.fixture
def deploy(kafka, app_name, tmp_path):
    with Site(kafka, app_name, tmp_path) as site:
        yield lambda source, **settings: site.enter_context(Deployment(site, source, **settings))
