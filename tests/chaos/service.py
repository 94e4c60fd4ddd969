"""An outside service that books and cancels things, in a process that no fault touches. Its ledger is the truth.

A connection carries one line of JSON each way. A request says how long it takes, which kind of service to be, and what
mishap befalls the first request with its key.

    kind         a second request with a key...
    dedupe       waits for the first, and changes nothing
    exclusive    is refused while the first is in progress, and later changes nothing
    upsert       is carried out again, so it brings a cancelled booking back

    mishap       the request...
    declined     is refused
    lost         takes effect, and its answer is lost
    slow         takes `delay` seconds more, while its caller waits
    late         is cut off at once, and arrives `delay` seconds later

One thing is ruled out, because no caller could guard against it: a request whose caller has hung up never takes effect
after a later one with the same key has.
"""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
from collections import Counter, defaultdict

KINDS = ("dedupe", "exclusive", "upsert")


class Ledger:
    def __init__(self):
        self.bookings = {}  # the run and item of each key that is in effect
        self.requests = Counter()  # by run, item, verb and key
        self.counts = Counter()
        self.busy = 0
        self._locks = defaultdict(asyncio.Lock)
        self._done = {}  # by key, the number of the latest request that was carried out

    async def serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            if line := await reader.readline():
                answer = await self._answer(json.loads(line), reader, writer)
                if answer is not None:
                    writer.write(json.dumps(answer).encode() + b"\n")
                    await writer.drain()

    async def _answer(self, request, reader, writer):
        if request["verb"] == "ledger":
            requests = [(*what, count) for what, count in self.requests.items()]
            return {"bookings": list(self.bookings.values()), "requests": requests, "counts": self.counts}
        if request["verb"] == "busy":
            return self.busy
        what = request["run"], request["item"], request["verb"], request["key"]
        mishap = None if self.requests[what] else request["mishap"]
        self.requests[what] += 1
        self.counts.update(["requests", *filter(None, [mishap])])
        if mishap == "declined":
            return "declined"
        if mishap == "late":
            writer.close()
        self.busy += 1
        try:
            answer = await self._work(request, mishap, hung_up=lambda: reader.at_eof() or writer.is_closing())
        finally:
            self.busy -= 1
        return None if mishap in ("lost", "late") else answer

    async def _work(self, request, mishap, hung_up):
        key, kind, number = request["key"], request["kind"], self.counts["requests"]
        if mishap == "late":
            await asyncio.sleep(request["delay"])
        if kind == "exclusive" and self._locks[key].locked():
            self.counts["busy"] += 1
            return "busy"
        async with contextlib.nullcontext() if kind == "upsert" else self._locks[key]:
            if kind != "upsert" and key in self._done:
                return "done"
            await asyncio.sleep(request["seconds"] + request["delay"] * (mishap == "slow"))
            if hung_up() and self._done.get(key, 0) > number:
                return None
            self._done[key] = max(number, self._done.get(key, 0))
            if request["verb"] == "book":
                self.bookings[key] = request["run"], request["item"]
            else:
                self.bookings.pop(request["booking"], None)
        return "done"


class Service(contextlib.AbstractContextManager):
    def __init__(self):
        self._process = subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE)
        self.port = int(self._process.stdout.readline())

    def ask(self, verb):
        with socket.create_connection(("127.0.0.1", self.port), 60) as connection, connection.makefile() as answers:
            connection.sendall(json.dumps({"verb": verb}).encode() + b"\n")
            return json.loads(answers.readline())

    def __exit__(self, *_):
        with self._process:
            self._process.kill()


async def main():
    server = await asyncio.start_server(Ledger().serve, "127.0.0.1", 0, backlog=4_096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main())
