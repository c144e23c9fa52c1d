"""Forgetful agents on each API's official SDK: they drop the reasoning and respell the arguments."""

import json

from tests.support.samples import assistant, history_call, result, user


def respelled(arguments):
    return json.dumps(json.loads(arguments), sort_keys=True, separators=(",", ":"))


def messages_tools(tools):
    functions = [tool["function"] for tool in tools]
    return [
        {"name": f["name"], "description": f.get("description", ""), "input_schema": f["parameters"]} for f in functions
    ]


def responses_tools(tools):
    return [{"type": "function", **tool["function"]} for tool in tools]


def chat_step(gateway, history, tools, stream, output):
    """Take one turn, add it and its results to the history, and return how many calls it made."""
    message = gateway.chat(stream, history, tools=tools).choices[0].message
    calls = [history_call(c.id, c.function.name, respelled(c.function.arguments)) for c in message.tool_calls or ()]
    history += [assistant(*calls, content=(message.content or "").strip()), *(result(c["id"], output) for c in calls)]
    return len(calls)


def responses_step(gateway, history, tools, stream, output):
    request = {"model": "any", "input": history, "tools": responses_tools(tools)}
    if stream:
        with gateway.openai.responses.stream(**request) as events:
            response = events.get_final_response()
    else:
        response = gateway.openai.responses.create(**request)
    calls = [item for item in response.output if item.type == "function_call"]
    history += [{"role": "assistant", "content": response.output_text.strip()}] * bool(response.output_text)
    history += [
        {"type": c.type, "call_id": c.call_id, "name": c.name, "arguments": respelled(c.arguments)} for c in calls
    ]
    history += [{"type": "function_call_output", "call_id": call.call_id, "output": output} for call in calls]
    return len(calls)


def messages_step(gateway, history, tools, stream, output):
    request = {"model": "any", "messages": history, "tools": messages_tools(tools), "max_tokens": 1000}
    if stream:
        with gateway.anthropic.messages.stream(**request) as events:
            message = events.get_final_message()
    else:
        message = gateway.anthropic.messages.create(**request)
    texts = [{"type": "text", "text": block.text.strip()} for block in message.content if block.type == "text"]
    calls = [
        {"type": block.type, "id": block.id, "name": block.name, "input": dict(sorted(block.input.items()))}
        for block in message.content
        if block.type == "tool_use"
    ]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": output} for call in calls]
    history += [{"role": "assistant", "content": texts + calls}, user(results or "Go on.")]
    return len(calls)


STEPS = {"chat": chat_step, "responses": responses_step, "messages": messages_step}
