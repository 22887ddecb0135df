import pytest

from firebrick.api.deferred import builds as builds_module


@pytest.fixture
def builds(monkeypatch):
    """The models that are built during the test."""
    made, original = [], builds_module._compile

    def counted(*args):
        made.append(original(*args))
        return made[-1]

    monkeypatch.setattr(builds_module, "_compile", counted)
    return made
