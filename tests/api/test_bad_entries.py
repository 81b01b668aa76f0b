"""One bad entry does not stop its file from loading."""

import pickle

import numpy as np
import pytest

import tilery

GOOD = "#[cutile::entry] fn good(z: &mut Tensor<i32, { [1] }>) { z.store(constant(7, shape![1])); }"
BAD = {
    "E0001": "#[cutile::entry] fn bad<const B: i32>(z: &mut Tensor<i32, { [B] }>) { let = 1; }",
    "E0004": "#[cutile::entry] fn bad<const B: i32>(z: &dyn Any) -> Tile<i32, { [B] }> { 1 }",
    "E0101": "#[cutile::entry] fn bad<const B: i32>(z: Vec<f32>) {}",
    "E0502": "#[cutile::entry(fast = true)] fn bad<const B: i32>(z: &mut Tensor<i32, { [B] }>) {}",
}
FORMS = ["{}", "#[cutile::module]\npub mod m {{ use cutile::core::*;\n{}\n}}"]


@pytest.mark.parametrize("form", FORMS, ids=["bare", "module"])
@pytest.mark.parametrize("code", BAD)
def test_the_others_run_and_it_raises_when_used(form, code):
    text = form.format(f"{GOOD}\n{BAD[code]}\nconst AFTER: i32 = 1;")
    for kernels in (tilery.loads(text), pickle.loads(pickle.dumps(tilery.loads(text)))):
        z, bad = np.zeros(1, np.int32), kernels.bad
        kernels.good(z).sync()
        assert z[0] == 7 and [kernel.name for kernel in kernels] == ["good", "bad"]
        for use in (
            lambda: bad(z, B=1),  # noqa: B023
            lambda: bad.with_options(warps=1).compile(B=1),  # noqa: B023
            lambda: tilery.autotune(bad, B=[1])(z),  # noqa: B023
        ):
            with pytest.raises(tilery.CompileError, match=rf"(?s){code}.*fn bad"):
                use()


@pytest.mark.parametrize("code", BAD)
def test_a_file_with_no_good_entry_does_not_load(code):
    with pytest.raises(tilery.CompileError, match=code):
        tilery.loads(BAD[code])
