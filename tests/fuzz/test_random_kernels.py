import pytest

from fuzz.comparison import compare
from fuzz.generation import generate
from fuzz.shrinking import shrink

SEEDS = range(50)
BATCH = 25


def check(seeds, devices, arch=None):
    for seed in seeds:
        case = generate(seed, arch)
        for device, outcome in compare(case, devices).items():
            assert outcome.verdict == "agrees", f"{device}: {outcome.details}\n{case}"


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_kernels_agree_on_the_cpu(first):
    check(range(first, first + BATCH), ["verifier", "interpreter", "simulator"])


@pytest.mark.gpu
@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_kernels_agree_on_the_gpu(first):
    check(range(first, first + BATCH), ["gpu"])


@pytest.mark.parametrize(
    ("n", "arch"), list(enumerate(["sm_80", "sm_89", "sm_90a", "sm_120", "sm_90a+bare"]))
)
def test_random_kernels_assemble_and_agree_for_each_target(n, arch):
    check(range(SEEDS.stop + 6 * n, SEEDS.stop + 6 * n + 6), ["simulator", "ptxas"], arch)


def test_a_seed_always_gives_the_same_kernel():
    assert str(generate(7)) == str(generate(7)) != str(generate(8))


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(case):
        return "reduce_max(" in case.source

    case = max(filter(fails, map(generate, range(60))), key=lambda case: len(case.lines))
    small = shrink(case, fails)
    assert fails(small) and len(small.lines) < len(case.lines) / 2
    assert compare(small, []) == {}
