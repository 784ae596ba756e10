"""Gives a run the workers that its settings ask for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from onward.errors import UsageError
from onward.jobs.optimize.settings import OptimizeSettings
from onward.jobs.optimize.workers.connection import connected
from onward.jobs.optimize.workers.crew import Crew
from onward.jobs.optimize.workers.local import LocalPool, gpus_by_worker
from onward.jobs.optimize.workers.quiet import Quiet
from onward.jobs.workplace import Workplace


def check_equipment(settings: OptimizeSettings) -> None:
    """Before a run begins."""
    gpus_by_worker(settings)
    if settings.cluster and not find_spec("ray"):
        raise UsageError("--cluster needs the ray extra. In Onward's checkout run `pip install '.[ray]'`.")


@contextmanager
def opened_crew(place: Workplace, settings: OptimizeSettings, quiet: Quiet) -> Iterator[Crew]:
    if not settings.cluster:
        yield Crew(LocalPool(place.sandbox, settings, quiet), settings, place.session)
        return
    place.session.progress.doing("Joining the cluster")
    with connected(settings, place.sandbox.env) as variables:
        from onward.jobs.optimize.workers.cluster import ClusterPool  # Ray reads its variables when it is imported.

        with closing(ClusterPool(place.sandbox, settings, place.session, variables)) as pool:
            yield Crew(pool, settings, place.session)
