"""Whether a retry is right more often when the model is told its fault, on Berkeley's questions and the starter.

The starter rarely writes an invalid call, so it is sampled hot and with no grammar until it does. Then it tries once
more in each way, both times under the grammar and at a retry's temperature.
"""

import click

import toolspeak
from benchmarks.bfcl import PATIENCE, is_right
from benchmarks.bfcl_questions import questions
from benchmarks.progress import counted
from tests.support.gateway import Gateway, gateway_for
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine
from tests.support.samples import result
from toolspeak import CallEvent
from toolspeak.conversation import read_tools
from toolspeak.models.weights import find_weights
from toolspeak.turns.review import check_call

HOT = {"temperature": 2.0, "top_k": 20, "top_p": 1, "min_p": 0, "n_predict": 70}


def faulty_attempt(url, question):
    """As history, with the fault as its result."""
    prompt = fetch(f"{url}/apply-template", {"messages": question.messages, "tools": question.tools})["prompt"]
    tools = {tool.name: tool for tool in read_tools(question.tools)}
    for seed in range(3):
        output = fetch(f"{url}/completion", {"prompt": f'{prompt}<tool_call>\n{{"name": "', "seed": seed, **HOT})
        message = toolspeak.parse(f'<tool_call>\n{{"name": "{output["content"]}', "hermes", tools=question.tools)
        if len(message.tool_calls) == 1 and (finding := check_call(CallEvent(message.tool_calls[0], 0), tools)):
            told = f"The call was not run, because {finding.message}. Make it again, corrected."
            return [message.to_chat(), result(message.tool_calls[0].id, told)]
    return None


@click.command(help=__doc__)
@click.option("--questions", "count", default=30, show_default=True)
def main(count):
    asked = [question for question in questions(count * 5, for_tuning=False) if question.category == "simple_python"]
    right = {"blind": [], "told": []}
    with (
        real_engine("embedded", find_weights(None, print).model, 4096) as url,
        gateway_for(url, engine_key=ENGINE_KEY) as ours,
    ):
        for question in counted(asked, "Questions"):
            if not (attempt := faulty_attempt(url, question)):
                continue
            fields = {"tools": question.tools, "tool_choice": "required", "parallel_tool_calls": False}
            fields |= {"temperature": 0.7, "seed": 1, "max_tokens": 150}
            for way, later in (("blind", []), ("told", attempt)):
                reply = Gateway(ours.url, patience=PATIENCE).post_chat(messages=[*question.messages, *later], **fields)
                right[way].append(is_right(question, reply.json))
    for way, verdicts in right.items():
        print(f"{way}: {sum(verdicts)} right of {len(verdicts)}")


if __name__ == "__main__":
    main()
