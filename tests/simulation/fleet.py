"""The pods of one schedule, and what befalls them: rebalances, scale-out, drains, crashes, pauses and deploys."""

from simulation.hosts import Host
from simulation.interpreter import NEW_CODE

_DRAIN_TIMEOUT = 25_000


class Fleet:
    def __init__(self, log, world, journal, limits, old_code):
        """Until `finish_deploy`, half of the pods that start have one of the catalogs in `old_code`."""
        self.hosts = []  # those that are alive
        self._log = log
        self._agenda = log.agenda
        self._world = world
        self._journal = journal
        self._limits = limits
        self._old_code = old_code
        self._started = 0
        for _ in range(self._agenda.random.choice((1, 2, 2, 3))):
            self._add()
        for partition in range(log.partitions):
            log.assign(partition, self.hosts[partition % len(self.hosts)].lease)

    def _add(self):
        agenda, catalog = self._agenda, NEW_CODE
        self._started += 1
        name = f"pod{self._started}"
        if self._old_code and agenda.fault(0.5):
            agenda.fault_happened("a pod had old code", name)
            catalog = agenda.random.choice(self._old_code)
        self.hosts.append(host := Host(name, self._log, self._world, self._journal, catalog, self._limits, self))
        self._log.members[name] = None
        return host

    def _serving(self):
        return [host for host in self.hosts if not host.draining and str(host) in self._log.members]

    def _any(self):
        return self._agenda.random.choice(self._serving())

    def rebalance(self, leaver):
        """Every partition is lost and gained again, which is how its owner learns who has left."""
        for partition, owner in enumerate(self._log.owners):
            self._log.assign(partition, self._any().lease if owner is leaver.lease else owner)

    def _depart(self, host):
        host.departures += 1
        self._log.members.pop(str(host), None)
        self.rebalance(host)

    def end(self, host):
        if host.alive:
            self._agenda.say(host, "is gone")
            self.hosts.remove(host)
            host.crash()
            self._depart(host)

    def move_partition(self):
        partition, host = self._agenda.random.randrange(self._log.partitions), self._any()
        self._agenda.fault_happened("a partition moved", partition, "to", host)
        self._log.assign(partition, host.lease)

    def scale_out(self):
        agenda, host = self._agenda, self._add()
        moved = agenda.random.sample(range(self._log.partitions), agenda.random.randint(1, self._log.partitions))
        agenda.fault_happened("a pod joined", host, "and took", moved)
        for partition in moved:
            self._log.assign(partition, host.lease)

    def drain(self, host=None):
        host = host or self._any()
        self._agenda.fault_happened("a pod drained", host)
        self._add()
        host.drain()
        self._agenda.after(self._agenda.up_to(5_000) if self._agenda.fault(0.4) else _DRAIN_TIMEOUT, host.abandon)

    def restart(self, host=None):
        agenda = self._agenda
        host = host or agenda.random.choice(self.hosts)
        agenda.fault_happened("a pod restarted", host)
        self._add().paused_until = agenda.now + agenda.up_to(15_000)
        self.end(host)

    def stop_a_straggler(self, run_id):
        """Soon ends the pod that still runs an execution of a step that is undone and listed."""
        agenda = self._agenda
        for attempt in self._journal.runs[run_id].attempts.values():
            for execution in attempt.executions if attempt.listed else ():
                if not execution.ended and execution.process in self.hosts and attempt.was_undone:
                    agenda.after(agenda.random.randrange(4_000), execution.process.die)

    def pause(self):
        """Its actions go on, as threads and requests do. If its session runs out, it is out of the group meanwhile."""
        agenda, host = self._agenda, self._any()
        length = agenda.up_to(20_000)
        host.paused_until = agenda.now + length
        if len(self._serving()) > 1 and agenda.chance(0.5):
            agenda.fault_happened("a pod was out of the group for a while", host)
            self._depart(host)
            agenda.after(length, self._rejoin, host)
        else:
            agenda.fault_happened("a pod paused", host)

    def _rejoin(self, host):
        if host.alive:
            self._log.members[str(host)] = None

    def finish_deploy(self):
        self._old_code = ()
        for host in [host for host in self.hosts if host.catalog is not NEW_CODE and not host.draining]:
            self._agenda.random.choice((self.restart, self.drain))(host)

    def close(self):
        for host in self.hosts:
            host.pod.close()
