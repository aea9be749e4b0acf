import jax
import pytest


@pytest.fixture
def x64():
    """For the pure interface, which follows JAX's setting. Everything else must not need it."""
    with jax.enable_x64(True):
        yield
