"""xgrammar's CPU time for our tags, on Kimi's real vocabulary. Needs TOOLSPEAK_TEST_VENDORS."""

import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path


def measure(vocabulary_file, tag):
    import xgrammar

    vocabulary = [base64.b64decode(line.split()[0]) for line in Path(vocabulary_file).read_bytes().splitlines()]
    info = xgrammar.TokenizerInfo([*vocabulary, b"<end>"], stop_token_ids=[len(vocabulary)])
    start = time.process_time()
    compiled = xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(tag)
    print(f"Compiling 20 tools: {time.process_time() - start:.1f} s")
    call = "<|tool_call_begin|>functions.note:0<|tool_call_argument_begin|>"
    places = {"text": "Some", "a string": call + '{"body": "a', "a string with a limit": call + '{"title": "a'}
    mask = xgrammar.allocate_token_bitmask(1, len(vocabulary) + 1)
    for place, text in places.items():
        matcher = xgrammar.GrammarMatcher(compiled)
        assert matcher.accept_string(text)
        start = time.process_time()
        for _ in range(20):
            matcher.fill_next_token_bitmask(mask)
        print(f"A mask in {place}: {(time.process_time() - start) / 20 * 1e3:.2f} ms")


def main():
    from tests.support.samples import tool
    from tests.support.schemas import many_tools
    from tests.support.vendor import kimi_file
    from toolspeak.conversation import ToolChoice, read_tools
    from toolspeak.formats import FORMATS
    from toolspeak.grammar.constraint import Constraint
    from toolspeak.grammar.structural_tag import structural_tag

    note = tool("note", {"body": {"type": "string"}, "title": {"type": "string", "maxLength": 60}})
    tag = structural_tag(Constraint(FORMATS["kimi-k2"], read_tools([note, *many_tools(19)]), ToolChoice(), "opening"))
    given = json.dumps([str(kimi_file("tiktoken.model")), tag])
    subprocess.run(
        [os.environ["TOOLSPEAK_TEST_VENDORS"], "-P", __file__, "measure"], input=given, text=True, check=True
    )


if __name__ == "__main__":
    measure(*json.load(sys.stdin)) if sys.argv[1:] else main()
