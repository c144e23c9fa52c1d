"""What llama-server's n-gram speculation gains on a call that copies text from the prompt, under toolspeak's grammar.

The starter is greedy, and the time is the engine's CPU time once it has read the prompt. Name a build that has
`--spec-type`, such as llama-9222.
"""

import psutil

from tests.support.gateway import gateway_for, summary
from tests.support.real_engines import ENGINE_KEY, chosen_builds, real_engine
from tests.support.samples import tool, user
from toolspeak.models.weights import find_weights

KINDS = ("none", "ngram-simple", "ngram-mod")
LETTER = (
    "The harbor office opens at six and closes when the last ferry has left. Skippers report their draught on "
    "arrival, and pay for a berth by the night. Fuel is sold at the north quay only. Do not leave nets on the "
    "slipway, since the lifeboat must be able to launch at any hour. In fog, sound one long blast every two minutes, "
    "and keep to the marked channel. Visitors may use the showers behind the chandlery, for which the key hangs in "
    "the office. Rubbish goes in the green skips, and waste oil in the tank beside the crane. Dogs must be kept on a "
    "lead on all pontoons."
)
TOOLS = [tool("write_file", {"path": {"type": "string"}, "text": {"type": "string"}}, description="Write a file.")]


def measure(build, kind):
    request = {
        "messages": [user(f"Write this text to rules.txt, exactly:\n\n{LETTER}")],
        "tools": TOOLS,
        "temperature": 0,
    }
    with (
        real_engine(build, find_weights(None, print).model, 2048, ["--spec-type", kind]) as url,
        gateway_for(url, engine_key=ENGINE_KEY) as gateway,
    ):
        (engine,) = psutil.Process().children()
        gateway.chat(**request, max_tokens=1)
        before = sum(engine.cpu_times()[:2])
        reply = gateway.chat(**request, max_tokens=400)
        seconds = sum(engine.cpu_times()[:2]) - before
    is_exact = summary(reply)[2] == [("write_file", {"path": "rules.txt", "text": LETTER})]
    return f"| {kind} | {reply.usage.completion_tokens} | {seconds:.1f} s | {is_exact} |"


if __name__ == "__main__":
    for build in chosen_builds():
        print(
            f"| {build} | Tokens | CPU time | The copy is exact |",
            *(measure(build, kind) for kind in KINDS * 2),
            sep="\n",
        )
