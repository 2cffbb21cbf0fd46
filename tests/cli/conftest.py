import csv
import io
import shlex

import pytest
from click.testing import CliRunner

from gapkernel.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder and checks its status. The result's `rows` are the table that it wrote."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, input=None, command=main):
        result = CliRunner().invoke(command, shlex.split(line), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        result.rows = list(csv.reader(io.StringIO(result.stdout), delimiter="\t"))
        return result

    return run
