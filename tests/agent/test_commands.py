import subprocess
import sys

from tests.processes import eventually


def test_a_tool_gets_its_whole_input_even_if_the_caller_is_killed(tmp_path):
    count = tmp_path / "count"
    tool = ["sh", "-c", 'kill -9 $PPID; wc -c > "$0.new"; mv "$0.new" "$0"', str(count)]
    caller = f"from ml2core.api.commands import *; Commands().run(*{tool}, stdin='x' * 1_000_000)"
    subprocess.run([sys.executable, "-c", caller])
    eventually(count.exists)
    assert int(count.read_text()) == 1_000_000
