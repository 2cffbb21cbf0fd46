import pytest

import gapkernel as gk


@pytest.fixture
def write(tmp_path):
    """Write text, bytes, or a dict of them as a folder."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            for inner, data in content.items():
                write(f"{name}/{inner}", data)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    return lambda name, content, **arguments: gk.read(write(name, content), **arguments)
