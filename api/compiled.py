"""`CompiledKernel`: code for one signature and one target."""

import os
from typing import TYPE_CHECKING, Any, cast

from tilery.compilation import IR_PATH, Instance, Job, Source, cubin_of, default_arch, program_of
from tilery.dialect.contract.conditions import manifest_data
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.manifest import Manifest, TensorMap
from tilery.dialect.contract.signature import Signature
from tilery.dialect.contract.targets import full_arch
from tilery.display import Text
from tilery.files import FilePath, opened, write_file
from tilery.launcher import Launcher
from tilery.options import checked_options
from tilery.runtime.arguments import CPU
from tilery.runtime.binding import Bound, written_arrays
from tilery.runtime.devices import Device, get_device
from tilery.runtime.dispatch import Dispatcher, HostLaunch
from tilery.runtime.functions import Function
from tilery.runtime.generics import is_same_value
from tilery.runtime.modules import Statics
from tilery.runtime.parameters import Binding, bind_parameters
from tilery.runtime.request import Request
from tilery.runtime.streams import default_stream

if TYPE_CHECKING:
    from tilery.interpretation import HostFunction


class CompiledKernel(Launcher):
    """Callable like its kernel, but it checks its assumptions and never recompiles."""

    _statics: Statics

    def __init__(self, job: Job, statics: Statics | None = None) -> None:
        """Without `statics`, it has copies of its own."""
        code = job.code()
        if len(code.manifests) != 1:
            message = f"expected one kernel, but the module has {len(code.manifests)}"
            raise CompileError(Diagnostic("E0900", message))
        self._set_up(code.manifests[0], code.ptx, None, job)
        self._statics = statics or self._statics

    def _set_up(self, manifest: Manifest, ptx: str, cubin: bytes | None, job: Job) -> None:
        self.launch_manifest, self.ptx, self._cubin, self.job = manifest, ptx, cubin, job
        self._functions: dict[Device, Function] = {}
        self._host_function: HostFunction | None = None
        self._statics = Statics()
        signature = manifest.signature
        super().__init__(Dispatcher(signature.name, signature.parameters, signature.generics, self))

    @classmethod
    def _restore(cls, *parts: Any) -> "CompiledKernel":
        compiled = cls.__new__(cls)
        compiled._set_up(*parts)
        return compiled

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restore, (self.launch_manifest, self.ptx, self.cubin, self.job)

    def __repr__(self) -> str:
        from tilery.dialect.contract.wording import instance_text

        return f"<CompiledKernel {instance_text(self.signature)} for {self.arch}>"

    @property
    def signature(self) -> Signature:
        """Its parameters and generics, and what it assumes."""
        return self.launch_manifest.signature

    @property
    def arch(self) -> str:
        """The target, such as `sm_90a`."""
        return self.launch_manifest.arch

    @property
    def manifest(self) -> dict[str, Any]:
        """How to launch the code, as JSON-able data."""
        return manifest_data(self.launch_manifest)

    @property
    def cubin(self) -> bytes:
        """Assembled when it is first asked for."""
        if self._cubin is None:
            self._cubin = cubin_of(self.ptx, self.arch)
        return self._cubin

    def ir(self, stage: str = "tile", generic: bool = False) -> str:
        """The text at `tile`, `block`, `nvvm`, `llvm`, `llvm-ir` or `ptx`.

        `generic` is MLIR's own form.
        """
        return Text(self.ptx if stage == "ptx" else self.job.text(stage, generic), stage)

    def explain(self) -> str:
        """What the compiler chose, and why."""
        from tilery.explain import explain

        return explain(self)

    def to_bundle(self) -> bytes:
        """What `save` writes."""
        from tilery.bundles import pack

        return pack(self.launch_manifest, self.ptx, self.cubin, self.job)

    def save(self, path: FilePath) -> None:
        """Writes a bundle, for `load_compiled`."""
        write_file(path, self.to_bundle())

    def check(self, /, *args: Any, **keywords: Any) -> Bound:
        """Runs every check that precedes a launch, and launches nothing."""
        request = self.dispatcher.parse(args, keywords)
        self._check_generics(request)
        bound = Bound(self.signature, request)
        written_arrays(self.signature.parameters, request, self.launch_manifest.writes)
        return bound

    def bind(self, /, *args: Any, **keywords: Any) -> Binding:
        """What a launch with these arguments would hand to the driver."""
        bound, manifest = self.check(*args, **keywords), self.launch_manifest
        if bound.is_empty:
            return Binding((0, 1, 1), manifest.threads, manifest.shared_bytes, b"")
        request = bound.request
        ordinal = CPU if request.arrays and not request.tensors else request.ordinal()
        if ordinal == CPU:
            if any(isinstance(argument.value, TensorMap) for argument in manifest.arguments):
                raise request.error("takes tensor maps, so binds only arrays on a GPU")
            return bind_parameters(manifest, bound.reader(), None)
        gpu = get_device(ordinal)
        record = default_stream(ordinal).fault_record()
        read = bound.reader(gpu.processors, record.address, self.loaded_on(gpu).fault_tag)
        with gpu.active() as cuda:
            return bind_parameters(manifest, read, cuda)

    def loaded_on(self, gpu: Device) -> Function:
        """Loads the code, the first time."""
        if gpu not in self._functions:
            function = Function(
                gpu, self.launch_manifest, self.ptx, lambda: self.cubin, self._statics
            )
            self._functions.setdefault(gpu, function)
        return self._functions[gpu]

    def for_gpu(self, request: Request, gpu: Device) -> Function:
        self._check_generics(request)
        return self.loaded_on(gpu)

    def for_cpu(self, request: Request) -> HostLaunch:
        from tilery.interpretation import HostFunction

        self._check_generics(request)
        self._host_function = self._host_function or HostFunction(self.job, self._statics)
        return self._host_function.prepare(request)

    def _check_generics(self, request: Request) -> None:
        """A call may repeat the generics that the code was compiled with."""
        for name, value in request.generics.items():
            fixed = self.signature.generics[name]
            if not is_same_value(fixed, value):
                raise request.error(f"was compiled with `{name}` = {fixed}, not {value!r:.40}")


def compile_ir(module_or_text: Any, arch: str | None = None, **options: Any) -> CompiledKernel:
    """Compiles one kernel in IR of any stage, with the options of `with_options`.

    A module is left as it is.
    """
    from tilery.ir_files import IrProgram, text_of_ir

    sources = (Source(IR_PATH, text_of_ir(module_or_text)),)
    signatures = cast(IrProgram, program_of(sources)).signatures
    if len(signatures) != 1:
        message = f"expected one kernel, but the module has {len(signatures)}"
        raise CompileError(Diagnostic("E0900", message))
    ((entry, signature),) = signatures.items()
    instance = Instance(entry, signature, checked_options(options))
    target = str(full_arch(arch or "") or default_arch(sources))
    return CompiledKernel(Job(sources, (instance,), target))


def load_compiled(path: FilePath) -> CompiledKernel:
    """Reads a bundle. Launching it on a GPU imports neither MLIR nor Lark."""
    from tilery.bundles import MAGIC, unpack

    with opened(path) as file:
        start = file.read(len(MAGIC))
        contents = start + file.read() if start == MAGIC else start
    compiled = CompiledKernel._restore(*unpack(contents, os.fsdecode(path)))
    compiled.may_go_native = False
    return compiled
