"""The backend of --reference, in a worker of its own so that the one under test cannot corrupt it."""

from opvet.core.errors import Unusable
from opvet.core.job import Job
from opvet.runner.plugins import Plugins
from opvet.workers.options import BackendSpec, RunOptions
from opvet.workers.outcome import Outcome
from opvet.workers.pool import Pool


class ReferenceBackend:
    def __init__(self, spec: BackendSpec, plugins: Plugins, options: RunOptions) -> None:
        self._pool = Pool(spec, plugins, options)
        try:
            self.max_workers = self._pool.info().max_workers
        except Unusable as error:
            self._pool.kill()
            raise Unusable(f"the reference backend {spec.label} is not usable: {error}") from None

    def __call__(self, job: Job) -> Outcome:
        ((_, outcome),) = self._pool.run([job])
        return outcome

    def close(self) -> None:
        self._pool.close()


def reference_for(options: RunOptions, plugins: Plugins, threads: int) -> ReferenceBackend | None:
    if options.reference is None:
        return None
    own = RunOptions(seed=options.seed, jobs=1, timeout=options.timeout, cores=threads, is_reference=True)
    return ReferenceBackend(options.reference, plugins, own)
