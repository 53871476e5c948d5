import json
import tarfile
from pathlib import Path

import pytest

from tests.workspace import Workspace


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    """The project in the archive that the parameter names, as the working directory."""
    made = Workspace(tmp_path, {})
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    made.expected = json.loads(Path("expected.json").read_text())
    return made
