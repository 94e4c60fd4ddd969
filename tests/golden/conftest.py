import pytest
from golden.samples import FOLDER


@pytest.fixture(params=sorted(path.name for path in FOLDER.glob("v*")))
def golden(request):
    """Each set of samples in turn. scripts/write_golden.py writes them."""
    return FOLDER / request.param
