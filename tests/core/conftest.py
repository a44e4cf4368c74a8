from tests.store.conftest import driver

__all__ = ["driver"]
