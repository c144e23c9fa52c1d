"""For each thing that can go wrong, its cause and its cure.

The inspector, the log and `docs/problems.md` all have their words from here.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from toolspeak.journal.record import Problem


class Advice(NamedTuple):
    cause: str
    cure: str
    is_failure: bool = True
    over_upstream: str = ""
    """The cure for a turn over an upstream, if it is different."""


_ASK_THE_UPSTREAM = "Have the agent try again, and read the upstream's log or its provider's status page."

ADVICE = {
    "client-limit": Advice(
        "The client's limit of {limit} tokens was reached while {doing}.",
        "Raise the output limit in the agent's settings. `toolspeak config` prints settings with a good limit.",
    ),
    "gateway-limit": Advice(
        "The client set no output limit, and the gateway's limit of {limit} tokens was reached while {doing}.",
        "Raise `--max-tokens`.",
    ),
    "engine-limit": Advice(
        "The {server}'s own limit ended the turn after {generated} tokens, while {doing}.",
        "Raise the engine's output limit, which is `-n` for llama-server, or set `--max-tokens`.",
        over_upstream="Raise `--max-tokens`. For Ollama, also raise `--ctx-size`.",
    ),
    "context-full": Advice(
        "The context of {context} tokens filled up, with {prompt} of prompt and {generated} of output, while {doing}.",
        "Raise the engine's `--ctx-size`, or run `toolspeak config` again so that the agent compacts in time.",
    ),
    "prompt-too-long": Advice(
        "The prompt has {prompt} tokens, and the context holds {context}.",
        "Raise the engine's `--ctx-size`, or run `toolspeak config` again so that the agent compacts in time.",
        over_upstream="Have the agent compact its history. For Ollama, you can also raise `--ctx-size`.",
    ),
    "refused": Advice(
        "The request was refused: {error}.",
        "Change that in the agent's settings. `toolspeak config` prints settings that work.",
    ),
    "forbidden": Advice(
        "The provider does not allow this request: {error}.",
        "Check that your account may use this model from where you are, and that the provider's rules allow the text.",
    ),
    "engine-down": Advice(
        "The {server} could not take the request: {error}.",
        "Start the engine or let it finish loading, and have the agent try again.",
        over_upstream="Check the upstream's address and the network, and have the agent try again.",
    ),
    "engine-died": Advice(
        "The {server} broke off after {seconds} s and {generated} tokens: {error}.",
        "Read the end of the engine's log. If it ran out of memory, lower `--ctx-size` or use a smaller quant.",
        over_upstream=_ASK_THE_UPSTREAM,
    ),
    "engine-failed": Advice(
        "The {server} failed: {error}.",
        "Read the engine's log for the time of this turn.",
        over_upstream=_ASK_THE_UPSTREAM,
    ),
    "upstream-stalled": Advice(
        "The turn was given up, since {error}.",
        "If the upstream is only slow, as when it reads a long prompt on CPUs, raise `--upstream-timeout`.",
    ),
    "upstream-key": Advice(
        "The request failed, since {error}.",
        "Get a working key from the provider, set it as `--upstream-key`, and start the gateway again.",
    ),
    "no-credit": Advice(
        "The account at the provider has no credit left: {error}.",
        "Add credit to the account of the key that is set as `--upstream-key`, or raise that key's spending limit.",
    ),
    "rate-limit": Advice(
        "The provider is limiting requests: {error}.",
        "Agents wait and retry by themselves. If this goes on, run fewer agents at once or raise the account's limit.",
    ),
    "engine-silent": Advice(
        "The {server} has sent nothing of this turn for {silence} s.",
        "If the engine's log shows other work, wait or give it more slots with `--parallel`. Otherwise restart it.",
        is_failure=False,
        over_upstream="Wait, or lower `--upstream-timeout` to give up sooner.",
    ),
    "engine-frozen": Advice(
        "Turns are waiting, since {error}.",
        "See whether the engine's process is stopped or swapped out, and restart it if it does not go on.",
    ),
    "client-left": Advice(
        "The client hung up after {seconds} s, while {doing}.",
        "If you did not stop the agent yourself, its timeout is too short. `toolspeak config` prints a longer one.",
    ),
    "client-stuck": Advice(
        "The client stopped reading its reply, and was dropped after {seconds} s to free the engine.",
        "See whether the agent is suspended, or a proxy in between is holding the stream.",
    ),
    "shut-down": Advice(
        "The gateway was shut down after {seconds} s, while {doing}.",
        "Start it again and have the agent retry. If you send only one signal, turns get two minutes to finish.",
    ),
    "killed": Advice(
        "The gateway was killed, or crashed, while this turn was running.",
        "Have the agent retry, and look in the system's log for a lack of memory.",
    ),
    "retries-failed": Advice(
        "The model wrote no usable call or answer in {attempts}, so the turn failed.",
        "The turn's retries show each fault. Raise `--retries`, or simplify the tool's schema.",
    ),
    "undeclared-tool": Advice(
        "After {attempts} the model still called {names}, which it was not offered, and that call was delivered.",
        "Declare that tool or take its name out of the prompt, or raise `--retries`.",
    ),
    "invalid-output": Advice(
        "After {attempts} a call or answer still did not fit its schema, and it was delivered as it is.",
        "Raise `--retries`, or simplify the schema. If the schema is `strict`, the client gets an error instead.",
    ),
    "live-call-failed": Advice(
        "A call proved faulty after it had begun to go out, so it could not be written again.",
        "Turn off `--live-arguments`, so that such a call can be retried.",
    ),
    "stalled": Advice(
        "The model ended its turn with no answer and no call, in each of {attempts}.",
        "Check with `toolspeak learn` that the template and format are this model's, and try a larger quant.",
        over_upstream="Raise `--retries`, or try another provider of this model.",
    ),
    "loop": Advice(
        "{loop}.",
        "Give the agent a hint, or try `--break-loops`. "
        "If the temperature ({temperature}) is below the vendor's, set `--temperature`.",
        over_upstream="Give the agent a hint, and check that the temperature is not below the vendor's.",
    ),
    "announced": Advice(
        "The model ended its turn on a colon, as if it had announced a call, and made none.",
        "Tell the agent to go on. The model was free to write on, and did not begin a call.",
        over_upstream="Tell the agent to go on. Only over an engine can toolspeak continue such a turn.",
    ),
    "prompt-changed": Advice(
        "The prompt changed at character {offset}, so the engine read {missed} of its {prompt} tokens again.",
        "This is normal if the agent compacted its history or the template's date changed. Otherwise have the agent "
        "keep that part of the prompt the same during a run.",
        is_failure=False,
    ),
    "run-rewritten": Advice(
        "The template rewrites a run once the user has answered, so {missed} of {prompt} tokens were read again.",
        "Turn on `--warm-cache`, so that the engine reads them while the user types.",
        is_failure=False,
    ),
    "cache-lost": Advice(
        "The prompt kept its beginning, yet the engine had lost it and read {missed} of its {prompt} tokens again.",
        "If the engine was not restarted, another conversation took the slot. Raise the engine's `--parallel` or "
        "`--cache-ram`.",
        is_failure=False,
    ),
    "crowded": Advice(
        "The engine's slots share one context and filled it, so this turn waited and went on alone.",
        "Start the engine with a larger `--ctx-size`, or with a lower `--parallel`.",
        is_failure=False,
    ),
    "moved": Advice(
        "The engine went down during this turn, so another replica finished it.",
        "The turn's notes name the engine that went down. Read the end of its log.",
        is_failure=False,
    ),
    "journal-down": Advice(
        "The journal's database was down, so earlier turns could not be recalled.",
        "Start the database, and the gateway connects again by itself. The gateway's log has the database's error.",
        is_failure=False,
    ),
    "grammar-refused": Advice(
        "The engine could not load the grammar, so calls were checked but not constrained.",
        "Read the engine's reason in the turn's notes, and try a newer build.",
        is_failure=False,
    ),
    "grammar-ignored": Advice(
        "The model wrote what the grammar forbids, so the engine may be ignoring it.",
        "Try another build of the engine, and leave out vLLM's `--reasoning-parser`.",
        is_failure=False,
    ),
    "unchecked": Advice(
        "A call or answer could not be checked against its schema in time.",
        "Simplify the schema, above all its nested unions.",
        is_failure=False,
    ),
    "setup": Advice("The model cannot be served: {error}.", "Correct that option, and start the gateway again."),
    "bug": Advice(
        "toolspeak failed with {error}, which is a bug.",
        "Report it with the traceback in the gateway's log, and with this turn saved as a case.",
    ),
}


def problem(kind: str, **facts: object) -> Problem:
    advice = ADVICE[kind]
    words = {name: f"{value:,}" if isinstance(value, int) else value for name, value in facts.items()}
    cure = (facts.get("server") == "upstream" and advice.over_upstream) or advice.cure
    return Problem(kind, advice.cause.format_map(words), cure.format_map(words), advice.is_failure)


def with_places(found: Problem, places: Mapping[str, str]) -> Problem:
    """Where a cure names a flag whose option was set in another place, name that place instead."""
    return replace(found, cure=re.sub(r"`(--[\w-]+)`", lambda flag: places.get(flag[1], flag[0]), found.cure))
