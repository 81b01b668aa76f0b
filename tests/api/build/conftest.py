import shutil

import pytest

from support.remote_driver import RemoteDriver


@pytest.fixture(scope="session")
def libcuda(tmp_path_factory):
    """The folder of a driver that `RemoteDriver` answers for."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("libcuda")
    RemoteDriver.compile_into(folder)
    return folder
