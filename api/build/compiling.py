"""Compiles every variant of every kernel for every target, on all the processors."""

import gc
import multiprocessing
import re
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tilery.build.variants import resized, without_padding
from tilery.compilation import Code, Instance, Job, Source, cubin_of, program_of, without_line_info
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.errors import CompileError, TileryError
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.contract.signature import Signature
from tilery.runtime.assumptions import assume_aligned
from tilery.runtime.variants import implies
from tilery.variants import without_examples
from tilery.workers import Progress, usable_cores

_JOBS_TO_REPAY_A_FORK = 4
"""Copying the pages that it touches costs a forked process about as much as one small kernel."""
_SMALL_KERNEL = Source(
    "<warm-up>",
    "#[cutile::entry] fn double(z: &mut Tensor<f32, { [64] }>, x: &Tensor<f32, { [-1] }>)"
    " { z.store(load_tile_like(x, z) + z.load()); }",
)
_HEADER = re.compile(r"(//.*\n)*")

Mapper: TypeAlias = Callable[[Callable[..., Any], Sequence[Any]], Iterator[Any]]


class _Candidate(NamedTuple):
    job: Job
    guard: Expr = 1
    """The sizes that it was fitted to. Other calls are better served by a later variant."""


@dataclass(frozen=True)
class Recipe:
    """One kernel to build."""

    sources: tuple[Source, ...]
    instance: Instance
    """The variant that stands alone, as in a bundle."""
    variants: tuple[Signature, ...] = ()
    """Those that a launcher chooses among, in order; empty if there is to be no launcher."""
    is_disjoint: bool = False
    """Whether the user has promised that pointers lie apart."""
    examples: tuple[Mapping[str, str], ...] = ()
    """Those that the first variants, and the one that stands alone, were made from."""

    def job(self, signature: Signature, arch: str) -> Job:
        job = Job(self.sources, (replace(self.instance, signature=signature),), arch)
        return without_examples(job, self.is_disjoint or None)

    def candidates(self, arch: str) -> list[_Candidate]:
        """The variant that stands alone, then those of the launcher."""
        alone = self.job(self.instance.signature, arch)
        alone = resized(alone, self.examples[0])[0] if self.examples else alone
        plain = [_Candidate(self.job(signature, arch)) for signature in self.variants]
        sized = []
        for (job, _), examples in zip(plain, self.examples):
            fitted, has_its_grid = resized(job, examples)
            fitted, is_as_short = without_padding(fitted, examples)
            if fitted != job:
                sized.append(_Candidate(fitted, ("and", has_its_grid, is_as_short)))
        return [_Candidate(alone), *sized, *plain]


@dataclass
class Built:
    """One kernel, for one target."""

    alone: CompiledKernel
    variants: list[CompiledKernel] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guards: dict[CompiledKernel, Expr] = field(default_factory=dict)
    """Of the variants that were fitted to sizes."""


def compile_recipes(
    recipes: Sequence[Recipe], archs: Sequence[str], line_info: bool, processes: int | None = None
) -> list[list[Built]]:
    """For each recipe, for each target. Raises one `CompileError` with all that went wrong."""
    wanted = [recipe.candidates(arch) for recipe in recipes for arch in archs]
    jobs = list({_key(job): job for group in wanted for job, _ in group}.values())
    with _processes(processes or usable_cores(), jobs) as run:
        codes = dict(zip(map(_key, jobs), _with_progress("Compiling", run, _compile, jobs)))
        # The variant that stands alone must compile, and so must the user's first example.
        _raise_any([codes[_key(job)] for group in wanted for job, _ in group[:2]])
        if not line_info:
            codes = {key: _stripped(code) for key, code in codes.items()}
        # Variants whose code turns out the same are assembled once.
        distinct: dict[str, tuple[str, str]] = {}
        for job in jobs:
            if isinstance(code := codes[_key(job)], Code):
                distinct.setdefault(_body(code.ptx), (code.ptx, job.arch))
        assembled = _with_progress("Assembling", run, _assemble, list(distinct.values()))
    _raise_any(assembled)
    cubins = dict(zip(distinct, assembled))
    built = (_gather(group, [codes[_key(job)] for job, _ in group], cubins) for group in wanted)
    return [[next(built) for _ in archs] for _ in recipes]


def _key(job: Job) -> tuple[int, str]:
    """Of the jobs of one build. Recipes keep their sources alive, which are long."""
    return id(job.sources), f"{job.instances} {job.arch}"


def _compile(job: Job) -> Code | CompileError:
    try:
        return job.code()
    except CompileError as error:
        return error


def _assemble(ptx_and_arch: tuple[str, str]) -> bytes | CompileError:
    try:
        return cubin_of(*ptx_and_arch)
    except CompileError as error:
        return error


def _raise_any(outcomes: Sequence[object]) -> None:
    errors = (outcome for outcome in outcomes if isinstance(outcome, CompileError))
    if diagnostics := dict.fromkeys(each for error in errors for each in error.diagnostics):
        raise CompileError(diagnostics)


def _stripped(code: Code | CompileError) -> Code | CompileError:
    return replace(code, ptx=without_line_info(code.ptx)) if isinstance(code, Code) else code


def _body(ptx: str) -> str:
    """Without the comment that lists its assumptions."""
    return _HEADER.sub("", ptx, count=1)


def _gather(
    candidates: list[_Candidate], codes: list[Code | CompileError], cubins: dict[str, bytes]
) -> Built:
    compiled, warnings, guards = [], [], {}
    for (job, guard), code in zip(candidates, codes):
        if isinstance(code, Code):
            parts = code.manifests[0], code.ptx, cubins[_body(code.ptx)], job
            compiled.append(CompiledKernel._restore(*parts))
            if guard != 1:
                guards[compiled[-1]] = guard
        elif guard == 1:
            name, problem = job.instances[0].signature.name, code.diagnostics[0].message
            warnings.append(f"`{name}` for {job.arch} will refuse unaligned arguments: {problem}")
    alone, *variants = compiled
    kept = [
        variant
        for variant, following in zip(variants, [*variants[1:], None])
        if following is None or following in guards or not _stands_in_for(following, variant)
    ]
    return Built(alone, kept, warnings[-1:], guards)


def _stands_in_for(weaker: CompiledKernel, stronger: CompiledKernel) -> bool:
    """Whether the first has the same code, and takes all the arguments that the second does."""

    def launching(kernel: CompiledKernel) -> Manifest:
        return replace(kernel.launch_manifest, signature=replace(kernel.signature, parameters=()))

    return (
        _body(weaker.ptx) == _body(stronger.ptx)
        and launching(weaker) == launching(stronger)
        and implies(stronger.signature, weaker.signature)
    )


def _with_progress(
    title: str, run: Mapper, work: Callable[[Any], Any], items: Sequence[Any]
) -> list[Any]:
    results = []
    with Progress(title, len(items)) as progress:
        for result in run(work, items):
            results.append(result)
            progress.advance()
    return results


@contextmanager
def _processes(most: int, jobs: Sequence[Job]) -> Iterator[Mapper]:
    """They are forked once the compiler is loaded, which takes as long as ten small kernels."""
    if (count := min(most, len(jobs) // _JOBS_TO_REPAY_A_FORK)) <= 1:
        yield map
        return
    _warm_up(jobs[0])
    gc.freeze()  # or each child's collector would copy all the pages that it shares
    leave_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), leave_interrupts)
    try:
        yield pool.map
    except BrokenExecutor:
        advice = "if memory ran out, use fewer with `-j`"
        raise TileryError(f"a process was killed while it compiled; {advice}") from None
    finally:
        pool.shutdown(cancel_futures=True)
        gc.unfreeze()


def _warm_up(job: Job) -> None:
    """Does once what each process would do on its first job, whether or not the cache has it."""
    from tilery.compiler.assembler import ptxas_path

    with suppress(TileryError):  # a worker will meet it too
        ptxas_path()
        Job((_SMALL_KERNEL,), (_small_instance(),), job.arch).text("ptx")
        program_of(job.sources)


def _small_instance() -> Instance:
    (declaration,) = program_of((_SMALL_KERNEL,)).declarations
    return Instance(declaration.path, assume_aligned(declaration.instantiate({})))
