"""Which key goes with which URL. Nothing here opens a connection."""

import pytest

from epr_assets.runtime.endpoint import endpoint


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openais")
    monkeypatch.setenv("MY_KEY", "mine")


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "openais"),
        ("https://API.openai.com:443", "openais"),
        ("https://eu.api.openai.com/v1/", "openais"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example/v1", ""),
        ("https://host.example/api.openai.com/v1", ""),
        ("http://127.0.0.1:8000/v1", ""),
    ],
)
def test_openais_key_goes_to_its_own_host_alone(url, key):
    assert endpoint(url, None).key == key


@pytest.mark.parametrize(("variable", "key"), [("OPENAI_API_KEY", "openais"), ("MY_KEY", "mine"), ("UNSET_KEY", "")])
@pytest.mark.parametrize("url", ["https://api.openai.com/v1", "http://127.0.0.1:8000/v1"])
def test_a_named_variable_goes_to_any_host(url, variable, key):
    found = endpoint(url, variable)
    assert found.key == key
    assert "openais" not in repr(found)
