"""CPU time to compile a grammar for 200 tools, the first time and again."""

import copy
import subprocess
import sys
import time
from statistics import median

import toolspeak
from tests.support.samples import TOOLS
from tests.support.schemas import many_tools


def milliseconds(tools):
    tools = copy.deepcopy(tools)
    start = time.process_time()
    toolspeak.build_grammar("kimi-k2", tools=tools)
    return (time.process_time() - start) * 1000


if __name__ == "__main__":
    tools = many_tools(200)
    if sys.argv[1:] == ["once"]:
        milliseconds(TOOLS)  # Pays for the imports.
        print(milliseconds(tools))
    else:
        first = [float(subprocess.check_output([sys.executable, "-m", __spec__.name, "once"])) for _ in range(5)]
        size = len(toolspeak.build_grammar("kimi-k2", tools=tools))
        again = [milliseconds(tools) for _ in range(21)]
        print(f"200 tools, {size // 1024} KiB of GBNF: first {median(first):.0f} ms, repeated {median(again):.1f} ms")
