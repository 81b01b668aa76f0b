"""Chooses the assumptions that a kernel is compiled under.

The first call gets code for all that is true of its arguments. A later one takes any variant whose
assumptions hold and that knows all that the code could use; failing that, it gets code for just
those facts, which serves the most calls after it.
"""

import math
from contextlib import suppress
from dataclasses import replace

from tilery import cache
from tilery.compilation import Instance, Job
from tilery.dialect.contract.demands import Demand, Demands
from tilery.dialect.contract.errors import CompileError, LaunchError
from tilery.dialect.contract.signature import Signature
from tilery.runtime.assumptions import specialize
from tilery.runtime.binding import find_grid
from tilery.runtime.dispatch import remember
from tilery.runtime.request import Request
from tilery.runtime.resizing import options_for, sharing_for, with_short_axes
from tilery.runtime.variants import implies, only_demanded, with_demanded

MAX_VARIANTS = 256
"""How much compiled code one kernel keeps in memory: more than a sweep of its generics needs."""


class Variants:
    """The choices made so far for one kernel. Each job given to it has one instance."""

    def __init__(self) -> None:
        self._demands: dict[str, Demands] = {}
        self._chosen: dict[str, tuple[Signature, ...]] = {}

    def for_examples(self, bare: Job, request: Request, disjoint: bool | None = None) -> Job:
        """Assumes what is true of the arguments. `bare` assumes nothing."""
        facts, demands = specialize(_signature(bare), request), self._demands_of(bare)
        job = _assuming(bare, with_demanded(facts, demands, request, disjoint))
        return for_its_grid(job, demands, request)

    def for_launch(self, bare: Job, request: Request) -> Job:
        """As fast for these arguments as `for_examples`, and compiled already if that can be."""
        exact = self.for_examples(bare, request)
        facts = _signature(exact)
        needed = only_demanded(facts, self._demands_of(bare))
        known = self._chosen.get(_family(bare)) or (_first_chosen(bare, facts),)
        suitable = (each for each in known if implies(facts, each) and implies(each, needed))
        chosen = next(suitable, None) or (facts if exact.is_cached() else needed)
        self._note(bare, *known, chosen)
        return _assuming(exact, with_short_axes(chosen, self._demands_of(bare), request))

    def offer(self, job: Job) -> None:
        """Lets launches take code that was compiled ahead of them."""
        bare = without_assumptions(job)
        self._note(bare, _signature(job), *self._chosen.get(_family(bare), ()))

    def _note(self, bare: Job, *signatures: Signature) -> None:
        distinct = {repr(each): each for each in signatures}.values()
        remember(self._chosen, _family(bare), tuple(distinct)[-MAX_VARIANTS:], MAX_VARIANTS)

    def _demands_of(self, bare: Job) -> Demands:
        key = _family(bare)
        return self._demands.get(key) or remember(
            self._demands, key, demands_of(bare), MAX_VARIANTS
        )


def without_examples(job: Job, disjoint: bool | None = None) -> Job:
    """Settles what each instance assumes on demand. One that assumes nothing is left so."""

    def refined(instance: Instance) -> Instance:
        bare = without_assumptions(replace(job, instances=(instance,)))
        if instance.signature == _signature(bare) and not disjoint:
            return instance
        signature = with_demanded(instance.signature, demands_of(bare), None, disjoint)
        return replace(instance, signature=signature)

    return replace(job, instances=tuple(map(refined, job.instances)))


def demands_of(bare: Job) -> Demands:
    """None at all where the assumptions are fixed, or where compiling will report an error."""
    plain = _without_options(bare)

    def analyse() -> Demands:
        from tilery.compiler.analysis import demands
        from tilery.compiler.target import target
        from tilery.dialect import session
        from tilery.dialect.kernel import kernels_in

        with session(is_private=True):
            module = plain.module(None)
            return demands.demands_of(kernels_in(module)[0], target(bare.arch))

    if not bare.sources[0].is_ir:
        with suppress(CompileError):
            return cache.cached_record(Demands, ("demands", plain), analyse)
    return Demands({p.name: Demand() for p in _signature(bare).parameters}, needs_all=True)


def for_its_grid(job: Job, demands: Demands, request: Request) -> Job:
    """Asks for a product's blocks to be resized, if that pays. Such code is right for any grid."""
    instance, options = job.instances[0], {}
    if instance.options.keys().isdisjoint(("pack", "columns", "rows", "cluster")):
        with suppress(LaunchError):  # The launch reports it, and compiling needs no grid.
            if demands.product:
                options = options_for(demands.product, instance.signature, request)
            elif demands.has_large_sum:
                options = sharing_for(math.prod(find_grid(instance.signature, request)))
    return replace(job, instances=(replace(instance, options={**options, **instance.options}),))


def _first_chosen(bare: Job, facts: Signature) -> Signature:
    """On disk, so that a later process finds the code that an earlier one compiled."""
    return cache.cached_record(Signature, ("first", _without_options(bare)), lambda: facts)


def _signature(job: Job) -> Signature:
    return job.instances[0].signature


def _family(bare: Job) -> str:
    return f"{bare.arch} {_signature(bare)}"


def _assuming(job: Job, signature: Signature) -> Job:
    return replace(job, instances=(replace(job.instances[0], signature=signature),))


def without_assumptions(job: Job) -> Job:
    """What `demands_of` takes."""
    signature = _signature(job)
    parameters = tuple(parameter.without_assumptions() for parameter in signature.parameters)
    return _assuming(job, replace(signature, parameters=parameters))


def _without_options(job: Job) -> Job:
    return replace(job, instances=(replace(job.instances[0], options={}),))
