import pytest

from robfed_client.reading import read_table
from robfed_common.data.settings import TableSettings


@pytest.fixture
def read(tmp_path):
    def read(text, schema=None, name="site [1].csv", **settings):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, TableSettings(**settings), schema=schema)

    return read
