import pytest

from tests.released.disks import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """Returns the folder that holds one release's lists of names and its samples."""
    return request.param
