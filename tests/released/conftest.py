import pytest

from tests.released.disks import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder with one release's lists and samples."""
    return request.param
