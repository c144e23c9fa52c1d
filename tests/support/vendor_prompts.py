"""A script for the environment that has the vendors' own encoders: reads Chat requests, and prints their prompts."""

import json
import sys
from functools import cache
from pathlib import Path

import deepseek_recipe
import mistral_common
import openai_harmony as harmony
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from vllm.tokenizers import deepseek_v32_encoding


def gpt_oss(request, date):
    said, role = harmony.Message.from_role_and_content, harmony.Role
    functions = [tool["function"] for tool in request.get("tools", ())]
    tools = [harmony.ToolDescription.new(each["name"], each["description"], each["parameters"]) for each in functions]
    developer, names = harmony.DeveloperContent.new().with_function_tools(tools), {}
    messages = [said(role.SYSTEM, harmony.SystemContent.new().with_conversation_start_date(date))]
    for message in request["messages"]:
        if message["role"] == "system":
            messages.append(said(role.DEVELOPER, developer.with_instructions(message["content"])))
        elif message["role"] == "user":
            messages.append(said(role.USER, message["content"]))
        elif message["role"] == "tool":
            author = harmony.Author.new(role.TOOL, names[message["tool_call_id"]])
            result = harmony.Message.from_author_and_content(author, message["content"])
            messages.append(result.with_channel("commentary").with_recipient("assistant"))
        else:
            for channel, field in (("analysis", "reasoning_content"), ("final", "content")):
                messages += [said(role.ASSISTANT, message[field]).with_channel(channel)] if message.get(field) else []
            for call in message.get("tool_calls", ()):
                names[call["id"]] = name = f"functions.{call['function']['name']}"
                made = said(role.ASSISTANT, call["function"]["arguments"]).with_channel("commentary")
                messages.append(made.with_recipient(name).with_content_type("<|constrain|>json"))
    encoding = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    conversation = harmony.Conversation.from_messages(messages)
    return encoding.decode(encoding.render_conversation_for_completion(conversation, role.ASSISTANT))


@cache
def _mistral_tokenizer(version, folder):
    """The package has only Nemo's vocabulary. A copy that states a later version gets that version's rules."""
    fields = json.loads((Path(mistral_common.__file__).parent / "data" / "tekken_240718.json").read_text("utf-8"))
    if version != "v3":
        names = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        names += ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"]
        fields["special_tokens"] = [{"rank": n, "token_str": name, "is_control": True} for n, name in enumerate(names)]
        fields["config"]["version"] = version
    (file := Path(folder) / f"tekken-{version}.json").write_text(json.dumps(fields))
    return MistralTokenizer.from_file(file)


def mistral(request, version, folder):
    tokenizer = _mistral_tokenizer(version, folder)
    tokens = tokenizer.encode_chat_completion(ChatCompletionRequest.from_openai(**request)).tokens
    return tokenizer.decode(tokens, SpecialTokenPolicy.KEEP)


def deepseek(request, encoding):
    converted = deepseek_recipe.ChatCompletionRequest({"model": "DeepSeek-V4-Pro", **request}).convert(
        deepseek_recipe.ConversionOptions()
    )
    return getattr(deepseek_recipe, encoding)().render_conversation(converted.conversation).prompt


def deepseek_v3_2(request, mode):
    """DeepSeek's package begins with V4. vLLM carries DeepSeek's encoder for V3.2."""
    system, *rest = request["messages"]
    rest = [{**message, "reasoning": message.get("reasoning_content")} for message in rest]
    return deepseek_v32_encoding.encode_messages([{**system, "tools": request.get("tools")}, *rest], mode)


if __name__ == "__main__":
    print(json.dumps([globals()[encoder](*arguments) for encoder, *arguments in json.load(sys.stdin)]))
