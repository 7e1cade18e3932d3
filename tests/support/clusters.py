"""A runner that behaves like a Spark cluster, on threads."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

from spark_de.table.context import context_of
from spark_de.tasks import Cancelled, LocalRunner, current_job


class Cluster(LocalRunner):
    """Its tasks share no stop signal. `jobs` has the number of tasks in each job."""

    is_cluster = True

    def __init__(self, slots, grows_to=None, waits_for_cancel_after=None):
        super().__init__(slots)
        self.jobs = []
        self.started = 0
        self._threads = grows_to or slots
        self._last = waits_for_cancel_after

    @property
    def local(self):
        return LocalRunner(2)

    def run(self, tasks):
        self.jobs += [len(tasks)] if tasks else []
        cancelled = threading.Event()
        current_job().on_cancel = cancelled.set

        def attempt(task):
            if self.started == self._last:
                assert cancelled.wait(60)
                raise Cancelled
            self.started += 1
            return pickle.loads(pickle.dumps(task()))

        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(attempt, tasks))


def on(table, runner):
    context_of(table).runner = lambda: runner
    return table, runner
