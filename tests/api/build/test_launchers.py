"""Generated launchers must do with any arguments just what Python's launcher does."""

import ctypes
import dataclasses
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import tilery
from support import hosts
from support.remote_driver import RemoteDriver
from tilery.build import c, names, rust
from tilery.build.compiling import compile_recipes
from tilery.build.launchers import library_of
from tilery.build.products import launchers_for, recipe_for
from tilery.compiled import CompiledKernel
from tilery.dialect.contract import conditions, manifest, signature
from tilery.dialect.contract.expressions import OPERATORS, evaluate
from tilery.dialect.contract.manifest import Argument, TensorMap
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.runtime.arguments import Strided, row_major_strides
from tilery.runtime.binding import Bound
from tilery.runtime.parameters import count_clustered_ctas, encode
from tilery.runtime.request import ArrayArgument, Request, ScalarArgument

HERE = Path(__file__).parent
BASE = 1 << 40
SUCCESS, BAD_ARGUMENT, UNSUPPORTED_DEVICE, DRIVER_FAILED, KERNEL_FAILED = range(5)


def targets_of(kernel, archs=("sm_90a",), strided=False, like=(), **generics):
    recipe = recipe_for(kernel, generics, kernel.name, like, strided)
    return [built.variants for built in compile_recipes([recipe], archs, True, processes=1)[0]]


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        edge = rng.choice([0, 1, -1, 2, 7, -8, 2**31, -(2**63), 2**64 + 3])
        return rng.choice([edge, *(("value", name) for name in "abcd")])
    operator = rng.choice(list(OPERATORS))
    a, b, third = (random_expression(rng, depth - 1) for _ in range(3))
    if operator in ("shl", "shr"):
        b = ("and", b, 31 if operator == "shl" else 255)
    if operator in ("signed", "unsigned"):
        b = rng.choice([1, 8, 32, 64])
    return (operator, *{"select": (a, b, third), "bit_length": (a,)}.get(operator, (a, b)))


def with_arguments(model, name, values):
    """A kernel that is never run, whose launcher computes these values."""
    elements = {"a": "i64", "b": "u64", "c": "i32", "d": "u8"}
    scalars = tuple(Parameter(each, "scalar", element) for each, element in elements.items())
    arguments = tuple(Argument("i64", 8 * k, value) for k, value in enumerate(values))
    changes = {"signature": Signature(name, scalars), "arguments": arguments, "ctas": 1}
    made_up = replace(model.launch_manifest, **changes)
    return [[CompiledKernel._restore(made_up, model.ptx, name.encode() + model.cubin, model.job)]]


def fits_with_room(expression):
    """Whether no part can come near 128 bits."""
    if isinstance(expression, int) or expression[0] == "value":
        return True
    big = expression[0] in ("mul", "shl") and any(map(multiplies, expression[1:]))
    big |= expression[0] == "mul" and not {("value", "c"), ("value", "d"), 7} & set(expression[1:])
    return not big and all(map(fits_with_room, expression[1:]))


def multiplies(expression):
    return "mul" in repr(expression) or "shl" in repr(expression)


@pytest.fixture(scope="module")
def kernels():
    own, yardstick = (
        tilery.load(HERE / "kernels.rs"),
        tilery.load(HERE / "../../../examples/yardstick.rs"),
    )
    found = {name: targets_of(own[name]) for name in ("copy", "pair", "mapped", "ticket", "chain")}
    found |= {name: targets_of(own[name], strided=True) for name in ("scalars", "positive")}
    found["folded"] = targets_of(own.folded, like=[{"z": "1x1x1x8"}])
    found["gemm"] = targets_of(yardstick.gemm, ("sm_80", "sm_90a"), E="f16", BM=64, BN=64, BK=64)
    split = yardstick.gemm.with_options(cluster=2)
    split = replace(
        recipe_for(split, {"E": "f16", "BM": 64, "BN": 64, "BK": 64}, "split"), variants=()
    )
    found["split"] = [[compile_recipes([split], ["sm_90a"], True)[0][0].alone]]
    rng, model = random.Random(1), found["positive"][0][0]
    values = filter(fits_with_room, (random_expression(rng, 3) for _ in range(200)))
    found["arithmetic"] = with_arguments(model, "arithmetic", values)
    square = ("mul", ("value", "a"), ("value", "a"))
    found["huge"] = with_arguments(model, "huge", [("shr", ("mul", square, ("value", "b")), 60)])
    return found


@pytest.fixture(scope="module", params=["c", "rust"])
def call(request, kernels, libcuda, tmp_path_factory):
    """Makes calls in a fresh process. Returns the outcome of each, and the driver."""
    library = library_of("library", list(kernels.values()))
    host = hosts.compile_host(request.param, library, tmp_path_factory.mktemp("host"), libcuda)
    places = {name: k for k, name in enumerate([*kernels, "synchronize", "set_context"])}

    def make_calls(calls, driver=None, **device):
        driver = driver or RemoteDriver(library.codes, simulates=False, **device)
        driver.kernels, driver.context = library.codes, 1
        lines = (" ".join(str(n % 2**64) for n in (places[f], *numbers)) for f, numbers in calls)
        printed = driver.run(host, libcuda, "\n".join(lines)).splitlines()
        return [(int(line[0]), line[2:]) for line in printed], driver

    return make_calls


def tensor(address, shape, strides=None):
    return [address, *shape, *(strides or row_major_strides(shape))]


def random_array(rng, parameter, shape):
    size, strides = parameter.element_type.bytes, list(row_major_strides(shape))
    odd_stride = rng.choice([0, 1, 2, -1, 3, 16, -64, 72, 4096, 2**31 - 16, 2**31, -(2**63)])
    match rng.randrange(12):
        case 0:
            strides = list(row_major_strides(shape[::-1]))[::-1]
        case 1 | 2:
            strides = [4096 * stride for stride in row_major_strides(shape[:-1])] + [1]
        case 3:
            strides[rng.randrange(len(shape))] = odd_stride
    near = size * rng.choice([0, 1, 4, 8, 64, 128, 2048])
    address = rng.choice([BASE + near, BASE * rng.randrange(2, 99), BASE * rng.randrange(99, 999)])
    offset = rng.choice([0] * 20 + [1, size])
    return Strided(address + offset, parameter.element_type, shape, tuple(strides))


def random_call(rng, name, parameters):
    m, n, k = (rng.choice([0, 1, 3, 8, 16, 24, 32, 64, 64, 128, 2**31 - 16]) for _ in range(3))
    rows = rng.choice([1, 2, 5])
    shapes = {
        "copy": [(m, n), (m, n)],
        "gemm": [(m, n), (m, k), (k, n)],
        "mapped": [(m, n)],
        "folded": [(rows, 3, m, n)],
        "pair": [(rows, rng.choice([1, 2, 3]), 2, rng.choice([1, 4, 4, 5])), (8 * rows,), (8,)],
    }[name]
    if rng.random() < 0.15:
        place = rng.randrange(len(shapes))
        shapes[place] = (rng.choice([1, 7, 2**31]), *shapes[place][1:])
    blocks = rng.choice([0, 1, 1, 2, 2, 9])
    arrays, numbers = {}, []
    for parameter, shape in zip(parameters, shapes):
        array = random_array(rng, parameter, shape)
        arrays[parameter.name] = ArrayArgument(array, None, parameter.map, blocks)
        numbers += tensor(array.address, shape, array.strides)
    return Request(name, arrays, {}, {}), numbers + [blocks] * (name == "mapped")


def python_outcome(variants, request):
    """The message of a refusal, None for an empty grid, or what is launched."""
    for variant in variants:
        try:
            bound = Bound(variant.signature, request)
            if bound.is_empty:
                return None
            read = bound.reader(processors=2)
            sizes = count_clustered_ctas(variant.launch_manifest, read)
        except tilery.LaunchError as error:
            if "the compiled code assumes" in str(error) and variant is not variants[-1]:
                continue
            return str(error)
        arguments = (passed(argument, read) for argument in variant.launch_manifest.arguments)
        return variant.ptx, *sizes, tuple(arguments)


def passed(argument, read):
    value = argument.value
    if not isinstance(value, TensorMap):
        return int.from_bytes(encode(argument.type, evaluate(value, read)), "little")
    extents, strides = (tuple(evaluate(e, read) for e in p) for p in (value.extents, value.strides))
    return replace(value, address=evaluate(value.address, read), extents=extents, strides=strides)


def assert_same(call, name, variants, cases):
    outcomes, driver = call([(name, numbers) for _, numbers in cases])
    launches, seen = iter(driver.launches), set()
    for (request, numbers), (status, message) in zip(cases, outcomes, strict=True):
        expected = python_outcome(variants, request)
        if isinstance(expected, str):
            assert status == BAD_ARGUMENT, (numbers, expected)
            # Python words these for partitions, and shows a made-up stride where none matters.
            if not any(words in expected for words in ("needs grid", "three axes", "has strides")):
                assert message == names.readable(expected).decode(), numbers
            continue
        assert status == SUCCESS, (numbers, message)
        if expected is not None:
            kernel, *launched = next(launches)
            assert (kernel.ptx, *launched) == expected, numbers
            seen.add(kernel.ptx)
    assert next(launches, None) is None
    return seen


@pytest.mark.parametrize("name", ["copy", "pair", "folded", "mapped", "gemm"])
def test_tensors_are_judged_and_passed_as_in_python(call, kernels, name):
    rng, variants = random.Random(name), kernels[name][-1]
    cases = [random_call(rng, name, variants[0].signature.parameters) for _ in range(400)]
    assert assert_same(call, name, variants, cases) == {variant.ptx for variant in variants}


def scalar_call(kernel, values, grid=(1, 1, 1)):
    request, numbers = Request(kernel.signature.name, {}, {}, {}, grid), []
    for parameter, value in zip(kernel.signature.parameters, values, strict=True):
        if parameter.kind == "pointer":
            request.arrays[parameter.name] = ArrayArgument(
                Strided(value, parameter.element_type, (), ())
            )
        else:
            request.scalars[parameter.name] = ScalarArgument(value)
        kind = "ptr" if parameter.kind == "pointer" else parameter.element
        numbers.append(int.from_bytes(encode(kind, value), "little"))
    return request, [*numbers, *grid]


def test_scalars_pointers_grids_and_users_text(call, kernels):
    (variants,) = kernels["scalars"]
    values = [BASE, -128, 2**32 - 1, -(2**63), 2**64 - 1, True, -1.5, 0.1, -1e300]
    grids = [(2, 3, 4), (0, 1, 1), (2**16, 2**15, 1)]
    cases = [scalar_call(variants[0], values, grid) for grid in grids]
    cases.append(scalar_call(variants[0], [BASE + 4, *values[1:]]))
    cases.append(scalar_call(variants[0], [*values[:3], 7, *values[4:]]))
    assert assert_same(call, "scalars", variants, cases)
    outcomes, _ = call([("scalars", cases[-1][1]), ("scalars", [*cases[0][1][:-1], -1])])
    assert '100% "sure" {0} ??/ \\ */ \ufffd é' in outcomes[0][1]
    assert outcomes[1][1].endswith("`grid` must be integers from 0 to 2147483647, not (2, 3, -1)")


def test_every_operator_means_what_it_does_in_python(call, kernels):
    rng, (variants,) = random.Random(2), kernels["arithmetic"]
    used = repr(variants[0].launch_manifest.arguments)
    assert all(f"'{operator}'" in used for operator in OPERATORS)

    def edgy(parameter):
        low, high = parameter.element_type.limits
        return rng.choice([low, high, 0, 1, max(low, -1), 7, rng.randint(low, high)])

    parameters = variants[0].signature.parameters
    cases = [scalar_call(variants[0], list(map(edgy, parameters))) for _ in range(40)]
    assert assert_same(call, "arithmetic", variants, cases)


def test_what_outgrows_128_bits_is_refused(call, kernels):
    (variants,) = kernels["huge"]
    assert assert_same(call, "huge", variants, [scalar_call(variants[0], [-(2**40), 3**20, 0, 0])])
    ((status, message),), _ = call([("huge", [2**62, 2**62, 0, 0, 1, 1, 1])])
    assert status == BAD_ARGUMENT and "too large" in message


SQUARES = [n for k in (1, 2, 3) for n in tensor(k * BASE, (64, 64))]


@pytest.mark.parametrize(
    ("capability", "shared_kib", "expected"),
    [
        (90, 227, "sm_90a"),
        (80, 163, "sm_80"),
        (86, 99, "sm_80"),
        (86, 8, "bytes of shared memory, but this GPU is sm_86 and has 8192; build it for sm_86"),
        (75, 64, "it was built for sm_80, sm_90a, but this GPU is sm_75"),
        (100, 227, "but this GPU is sm_100; build it for sm_100 too"),
    ],
)
def test_the_cubin_suits_the_device(call, capability, shared_kib, expected):
    calls = [("gemm", SQUARES)]
    ((status, message),), driver = call(calls, capability=capability, shared_kib=shared_kib)
    if expected.startswith("sm_"):
        assert [launch.kernel.arch for launch in driver.launches] == [expected]
    else:
        assert status == UNSUPPORTED_DEVICE and expected in message and not driver.modules


def test_tensors_that_meet_get_the_careful_variant(call):
    def chain(gap):
        return "chain", [*tensor(BASE, (128,)), *tensor(BASE + gap, (128,)), 1, 1, 1]

    _, driver = call([chain(512), chain(496), chain(-512), chain(-496)])
    assumed = [launch.kernel.signature.parameter("to").disjoint for launch in driver.launches]
    assert assumed == [True, False, True, False]


def test_code_that_is_fitted_to_sizes_serves_only_those(libcuda, tmp_path):
    gemm = tilery.load(HERE / "../../../examples/yardstick.rs").gemm
    recipe = recipe_for(gemm, {"E": "f16", "BM": 64, "BN": 64, "BK": 64}, "k", [{"c": "4096x4096"}])
    built = compile_recipes([replace(recipe, variants=recipe.variants[:1])], ["sm_90a"], True)
    library = launchers_for("library", built)
    driver = RemoteDriver(library.codes, simulates=False)
    driver.context = 1
    calls = [[0, *(n for k in (1, 2, 3) for n in tensor(k * BASE, (m, m)))] for m in (4096, 64)]
    host = hosts.compile_host("c", library, tmp_path, libcuda)
    driver.run(host, libcuda, " ".join(str(n) for numbers in calls for n in numbers))
    fitted, plain = (launch.kernel.job.instances[0].options for launch in driver.launches)
    assert fitted and not plain


def test_clusters_are_launched(call):
    matrices = [
        *tensor(BASE, (64, 64)),
        *tensor(2 * BASE, (64, 4096)),
        *tensor(3 * BASE, (4096, 64)),
    ]
    _, driver = call([("split", matrices)])
    assert [(launch.ctas, launch.cluster_size) for launch in driver.launches] == [(2, 2)]


def test_each_context_loads_a_kernel_once(call):
    calls = [step for n in (1, 2, 1, 2, 0) for step in (("set_context", [n]), ("gemm", SQUARES))]
    outcomes, driver = call(calls)
    assert [context for context, _, _ in driver.modules] == [1, 2] and len(driver.launches) == 4
    assert outcomes[-1][0] == DRIVER_FAILED and "make a CUDA context current" in outcomes[-1][1]


@pytest.mark.parametrize(
    "name", ["cuMemHostAlloc", "cuModuleLoadData", "cuTensorMapEncodeTiled", "cuLaunchKernelEx"]
)
def test_a_failure_of_the_driver_is_named(call, name):
    driver = RemoteDriver([], simulates=False)
    driver.failures[name] = "OUT_OF_MEMORY"
    expected = (DRIVER_FAILED, f"{name} failed with CUDA_ERROR_OUT_OF_MEMORY: it went wrong")
    assert call([("gemm", SQUARES)] * 2, driver)[0] == [expected] * 2


def test_what_python_cannot_be_given_is_refused(call):
    cases = [tensor(0, (4,)), tensor(BASE, (-4,)), tensor(-16, (4,)), tensor(0, (0,))]
    outcomes, driver = call([("positive", numbers) for numbers in cases])
    assert [message.removeprefix("kernel `positive`: `z` has ") for _, message in outcomes] == [
        "elements, but a null address",
        "extents [-4], but the limit for each is 0 to 2147483647",
        "an address that no GPU has",
        "",
    ]
    assert not driver.launches


def test_a_check_that_fails_in_a_kernel_is_reported_once(call):
    driver = RemoteDriver([])
    launch, wait = ("positive", tensor(driver.allocate(16), (4,))), ("synchronize", [])
    outcomes, _ = call([launch, wait, wait], driver)
    assert [status for status, _ in outcomes] == [SUCCESS, KERNEL_FAILED, SUCCESS]
    assert outcomes[1][1].startswith("kernel `positive` failed at ")
    assert outcomes[1][1].endswith('kernels.rs:45:9: a "%s" element')


def test_variants_share_their_statics(call):
    driver = RemoteDriver([])
    addresses = [driver.allocate(64) for _ in range(3)]
    layouts = zip(addresses, [(4,), (2,), (4,)], [(1,), (4,), (1,)])
    call([("ticket", tensor(*layout)) for layout in layouts], driver)
    assert len(driver.modules) == 2
    assert [ctypes.c_int.from_address(address).value for address in addresses] == [10, 11, 12]


def test_the_c_is_clean_as_optimised_c_plus_plus_too(kernels, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    for name in ("scalars", "mapped"):
        (tmp_path / f"{name}.c").write_text(c.whole(library_of(name, [kernels[name]])))
    both = '#include "scalars.c"\n#include "mapped.c"\n'
    command = ["c++", "-xc++", "-", "-O2", "-c", "-o", "both.o", *hosts.C_FLAGS.split()]
    subprocess.run(command, input=both, text=True, cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("printer", "name", "reason"),
    [
        (c.header, "exp", "would replace the C library's own"),
        (c.header, "template", "is reserved"),
        (c.header, "library_synchronize", "is used by the generated code"),
        (rust.source, "loop", "is reserved"),
        (rust.source, "größe", "is not an ASCII name"),
    ],
)
def test_a_name_that_the_language_cannot_take_is_refused(kernels, printer, name, reason):
    library = library_of("library", [with_arguments(kernels["positive"][0][0], name, [])])
    with pytest.raises(tilery.TileryError, match=reason):
        printer(library)


def test_launchers_follow_every_field_of_the_manifest():
    """A new field must reach `tilery.build`, or `conditions`, before it is added here."""
    followed = {
        manifest.Manifest: "symbol arch signature arguments threads shared_bytes ctas faults"
        " dependent_launch statics clusters",
        manifest.Clusters: "size ctas",
        manifest.Argument: "type value",
        manifest.TensorMap: "element_bytes address extents strides box swizzle_bytes float_type",
        manifest.Fault: "message location",
        signature.Signature: "name parameters generics checks extra_axes",
        signature.LaunchCheck: "condition message location",
        signature.Parameter: "name kind element shape tile map divisor extent_divisors"
        " stride_divisors unit_axes regular is_one disjoint trusted",
        conditions.Condition: "holds message",
    }
    # Each argument is passed by a pointer of its own, so where they would lie does not matter.
    # Nor does what is written, since a launcher cannot tell what memory is read-only.
    needless = {"offset", "parameter_bytes", "version", "writes"}
    for kind, fields in followed.items():
        assert {field.name for field in dataclasses.fields(kind)} - needless == set(fields.split())
