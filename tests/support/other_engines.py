"""Scripted engines that speak the protocols of ik_llama.cpp, vLLM and SGLang, as read from their source."""

import re

from aiohttp import web

from tests.support.scripted_engine import ScriptedEngine

SPECIAL = 1 << 21
"""Ordinary characters are their code points, and special tokens come after them."""


class ScriptedIk(ScriptedEngine):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.props |= self.props.pop("default_generation_settings")
        self.slot = {}
        """The fields that outlast a request."""

    async def _complete(self, request):
        body = await request.json()
        if isinstance(body.get("logit_bias"), list):
            self.slot = {"logit_bias": body["logit_bias"], "ignore_eos": body.get("ignore_eos", False)}
        elif body.get("ignore_eos"):
            self.slot["ignore_eos"] = True
        return await super()._complete(request)

    async def _tokenize(self, request):
        body = await request.json()
        return self.tokenized({"content": body["content"]})

    def piece_event(self, *arguments):
        return {"content": super().piece_event(*arguments)["content"], "stop": False}

    def last_event(self, count, prompt_tokens, limited):
        counts = {
            "tokens_predicted": count,
            "tokens_evaluated": prompt_tokens,
            "timings": {"prompt_n": prompt_tokens - 3},
        }
        return {"content": "", "stop": True, "stopped_eos": not limited, "stopped_limit": limited, **counts}


class _TakesIds(ScriptedEngine):
    repository = "nobody/nothing.json"
    sees = False
    IMAGE_TOKENS = 100
    """What each placeholder grows by."""

    def size_of(self, body):
        return len(self.ids_of(body)) + self.IMAGE_TOKENS * len(
            body.get("content_parts") or body.get("image_data") or ()
        )

    def token(self, piece):
        return SPECIAL + self.special.index(piece) if piece in self.special else 1

    def encode(self, text):
        parts = re.split(f"({'|'.join(map(re.escape, self.special))})", text)
        return [token for part in parts for token in ([self.token(part)] if part in self.special else map(ord, part))]

    def prompt_of(self, body):
        return "".join(self.special[token - SPECIAL] if token >= SPECIAL else chr(token) for token in self.ids_of(body))

    def card(self, owner):
        context = self.props["default_generation_settings"]["n_ctx"]
        card = {"id": self.props["model_alias"], "owned_by": owner, "root": self.repository, "max_model_len": context}
        return web.json_response({"data": [card]})


class ScriptedVllm(_TakesIds):
    lists_added_tokens = True
    first_tokens = ""

    def routes(self):
        async def models(_):
            return self.card("vllm")

        async def info(_):
            added = {self.token(text): {"content": text, "special": True} for text in self.special}
            listed = {"added_tokens_decoder": added} if self.lists_added_tokens else {}
            return web.json_response({"chat_template": self.props["chat_template"], **listed})

        async def complete(request):
            if (temperature := (await request.json()).get("temperature", 1)) <= 2:
                return await self._complete(request)
            error = {"message": f"temperature must be in [0, 2], got {temperature}.", "code": 400}
            return web.json_response({"error": error}, status=400)

        async def tokenize(request):
            return web.json_response({"tokens": self.encode((await request.json()).get("prompt", ""))})

        async def generate(request):
            if self.sees and "token_ids" in await request.json():
                return await self._complete(request)
            return web.json_response({"error": {"message": "No."}}, status=400 if self.sees else 403)

        async def detokenize(_):
            return web.json_response({"prompt": self.first_tokens})

        posts = [
            web.post("/detokenize", detokenize),
            web.post("/inference/v1/generate", generate),
            web.post("/tokenize", tokenize),
            web.post("/v1/completions", complete),
        ]
        return [web.get("/v1/models", models), web.get("/tokenizer_info", info), *posts]

    def ids_of(self, body):
        return body.get("prompt") or body["token_ids"]

    def limit_of(self, body):
        return body.get("sampling_params", body)["max_tokens"]

    def piece_event(self, body, piece, count, prompt_tokens):
        sampling, event = body.get("sampling_params", body), {}
        shown = "" if piece in self.special and sampling.get("skip_special_tokens", True) else piece
        scores = {"tokens": [piece], "token_logprobs": [-2], "top_logprobs": [{piece: -2, "likelier": -1}]}
        if "token_ids" in body:
            scores = {"content": [{"token": piece, "logprob": -2, "top_logprobs": []}]}
            event = {"prompt_token_ids": [0] * self.size_of(body)} if count == 1 else {}
        choice = {"text": shown, "token_ids": [self.token(piece)], "finish_reason": None}
        return {**event, "choices": [{**choice, "logprobs": scores if sampling.get("logprobs") else None}]}

    def last_event(self, count, prompt_tokens, limited):
        usage = {"completion_tokens": count, "prompt_tokens_details": {"cached_tokens": 3}}
        return {
            "choices": [{"text": "", "token_ids": [], "finish_reason": "length" if limited else "stop"}],
            "usage": usage,
        }


class ScriptedSglang(_TakesIds):
    """It has no route for its template, so `repository` must be a folder that has one."""

    sends_deltas = False
    DRAFT_TOKENS = 8
    """It speculates, and counts these into every request."""

    def routes(self):
        async def models(_):
            return self.card("sglang")

        async def info(_):
            flags = {"incremental_streaming_output": self.sends_deltas, "has_image_understanding": self.sees}
            drafts = {"speculative_algorithm": "EAGLE", "speculative_num_draft_tokens": self.DRAFT_TOKENS}
            longest = self.props["default_generation_settings"]["n_ctx"] - 6
            return web.json_response({"model_path": self.repository, "max_req_input_len": longest, **flags, **drafts})

        async def generate(request):
            body, context = await request.json(), self.props["default_generation_settings"]["n_ctx"]
            if (total := self.size_of(body) + self.DRAFT_TOKENS + body["sampling_params"]["max_new_tokens"]) <= context:
                return await self._complete(request)
            message = f"Requested token count exceeds the model's maximum context length of {context}: {total} tokens"
            return web.json_response({"error": {"message": message}}, status=400)

        async def tokenize(request):
            return web.json_response({"tokens": list(map(self.encode, (await request.json())["prompt"]))})

        gets = [web.get("/v1/models", models), web.get("/model_info", info), web.get("/server_info", info)]
        return [*gets, web.post("/tokenize", tokenize), web.post("/generate", generate)]

    def ids_of(self, body):
        return body["input_ids"]

    def limit_of(self, body):
        self._written = []
        return body["sampling_params"]["max_new_tokens"]

    def piece_event(self, body, piece, count, prompt_tokens):
        self._written = [piece] if self.sends_deltas else [*self._written, piece]
        event = self._event(count, None)
        event["meta_info"]["prompt_tokens"] = self.size_of(body)
        if body.get("return_logprob"):
            event["meta_info"]["output_token_logprobs"] = [[-2, self.token(text), text] for text in self._written]
            event["meta_info"]["output_top_logprobs"] = [[[-1, 2, "likelier"]] for _ in self._written]
        return event

    def last_event(self, count, prompt_tokens, limited):
        self._written = [] if self.sends_deltas else self._written
        event = self._event(count, {"type": "length" if limited else "stop"})
        return {**event, "output_ids": [*event["output_ids"], 0]}

    def _event(self, count, finish_reason):
        meta = {"completion_tokens": count, "cached_tokens": 3, "finish_reason": finish_reason}
        return {"text": "".join(self._written), "output_ids": list(map(self.token, self._written)), "meta_info": meta}


def scripted(kind, source, folder, **options):
    engine = {"ik": ScriptedIk, "vllm": ScriptedVllm}.get(kind, ScriptedSglang)(source, **options)
    (folder / "chat_template.jinja").write_text(source)
    engine.repository, engine.sends_deltas = str(folder), kind == "sglang-incremental"
    return engine
