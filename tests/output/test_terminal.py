import io

import pytest

from anomcli.output.formatting import DisplayTable
from anomcli.output.terminal import Terminal


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("term", ["dumb", "xterm"])
def test_a_table_wider_than_the_screen_is_not_cropped(monkeypatch, term):
    monkeypatch.setenv("TERM", term)
    numbers, stream = [f"{index}.123456789" for index in range(12)], FakeTerminal()
    Terminal(stream).print_blocks([DisplayTable("", list("abcdefghijkl"), "n" * 12, [numbers])])
    assert all(number in stream.getvalue() for number in numbers)
