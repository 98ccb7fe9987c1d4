"""Two real processes on loopback."""

import contextlib
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxml
from tests.cases import NAMED
from tests.host import answers
from tests.truth import assert_close


@contextlib.contextmanager
def two_hosts(folder, job):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with contextlib.ExitStack() as stack:
        hosts = []
        for number in "01":
            command = [sys.executable, "-m", "tests.host", address, number, folder, job]
            options = {"stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[1]}
            hosts.append(stack.enter_context(subprocess.Popen(command, **options)))
            stack.callback(hosts[-1].kill)
        yield hosts


@pytest.mark.slow
def test_each_loads_its_own_rows_and_both_get_the_one_process_answer(tmp_path):
    with two_hosts(tmp_path, "fit") as hosts:
        expected = answers(*NAMED["logistic"].data(), None)
        assert [host.wait(300) for host in hosts] == [0, 0]
    for number in range(2):
        found, error = jaxml.load(tmp_path / f"{number}.npz")
        for actual, wanted in zip(found, expected, strict=True):
            assert_close(actual, wanted, 2e-4)
        assert "X is nan in row 45, column 1" in error


@pytest.mark.slow
def test_the_survivor_fails_when_the_other_is_killed(tmp_path):
    with two_hosts(tmp_path, "step") as (survivor, victim):
        assert "stepping\n" in survivor.stdout
        assert "stepping\n" in victim.stdout
        victim.kill()
        assert survivor.wait(120) != 0
