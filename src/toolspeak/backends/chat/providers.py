"""Everything that is particular to one provider, as one table. No other module knows a provider by name."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from toolspeak.backends.chat.protocol import Json
from toolspeak.conversation import Thinking
from toolspeak.formats.description import Format
from toolspeak.journal.record import Author
from toolspeak.prompt.images import MAX_IMAGES

THINKING_FIELDS = ("thinking", "enable_thinking", "reasoning", "reasoning_effort")
"""The fields in which Chat clients ask for thinking."""


@dataclass(frozen=True)
class Quirks:
    """What an upstream wants of a request. Its provider's profile is the first guess, and its refusals correct that."""

    reasoning_field: str | None = "reasoning_content"
    """The field for reasoning that the journal does not have. This is None if the upstream refuses any."""
    needs_reasoning: bool = False
    """Every assistant message must have a reasoning field."""
    needs_words: bool = False
    """That field must not be empty."""
    refused: frozenset[tuple[str, str]] = frozenset()
    """The fields that toolspeak added and the upstream refused, each with the `repr` of its value."""
    layout: int = 0
    """Which of the `LAYOUTS` in `toolspeak.backends.chat.request` its messages must have."""
    most_images: int = MAX_IMAGES
    most_output: int | None = None
    """The highest output limit that it accepts, if it has refused a higher one."""


@dataclass(frozen=True)
class ProviderProfile:
    spell_thinking: Callable[[Thinking, Json], Json]
    """Makes the request fields that ask for this thinking, given the request's template variables."""
    own_thinking_object: str | None = None
    """The one thinking field of a Chat client that is passed on, if its value is an object. None passes on all."""
    knows_thinking: bool = True
    """If this is false, a Chat client's own thinking fields are trusted, and none are added to them."""
    takes_reasoning_budget: bool = False
    takes_reasoning_details: bool = False
    """A client's own `reasoning_details` are sent, for a message that the journal does not have."""
    keeps_reasoning_by_switch: bool = False
    """The model sees its earlier reasoning only if `thinking.keep` asks for that."""
    prefill_fields: Mapping[str, bool] = field(default_factory=dict)
    """What marks the last assistant message as one that the model is to continue."""
    quirks: Quirks = field(default_factory=Quirks)
    takes_image_urls: bool = True
    serves_kimi: bool = False
    """All of its models need call ids in Kimi's form."""
    has_ollamas_api: bool = False
    is_an_engine: bool = False
    """toolspeak could drive this server with --engine."""
    names: tuple[str, ...] = ()
    """The provider is recognised by one of these, in its host name or in a model's `owned_by`."""
    listing_key: str = ""
    """A key that only this provider has in the entries of its model list."""
    for_models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The fields of this profile that differ for the models whose ids match a regular expression."""


def _is_on(thinking: Thinking) -> bool:
    return thinking.enabled is not False


def _usual_effort(thinking: Thinking) -> str | None:
    """Return the effort in OpenAI's words, which have no "max"."""
    if not _is_on(thinking):
        return None
    return "high" if thinking.effort == "max" else thinking.effort


def _as_switch(thinking: Thinking, _: Json) -> Json:
    return {"thinking": {"type": "enabled" if _is_on(thinking) else "disabled"}}


def _as_switch_and_effort(thinking: Thinking, variables: Json) -> Json:
    fields = _as_switch(thinking, variables)
    if thinking.effort and _is_on(thinking):
        fields["reasoning_effort"] = "high" if thinking.effort == "medium" else thinking.effort
    return fields


def _as_effort_or_switch(thinking: Thinking, variables: Json) -> Json:
    fields = _as_switch_and_effort(thinking, variables)
    return {"reasoning_effort": fields["reasoning_effort"]} if "reasoning_effort" in fields else fields


def _as_reasoning_object(thinking: Thinking, _: Json) -> Json:
    if thinking.budget and _is_on(thinking):
        return {"reasoning": {"max_tokens": thinking.budget}}
    effort = "xhigh" if thinking.effort == "max" and _is_on(thinking) else _usual_effort(thinking)
    return {"reasoning": {"effort": effort} if effort else {"enabled": _is_on(thinking)}}


def _as_think(thinking: Thinking, _: Json) -> Json:
    return {"think": _usual_effort(thinking) or _is_on(thinking)}


def _as_template_variables(thinking: Thinking, variables: Json) -> Json:
    said: Json = {"enable_thinking": _is_on(thinking), "thinking": _is_on(thinking)}
    if effort := _usual_effort(thinking):
        said["reasoning_effort"] = effort
    return {"chat_template_kwargs": said | variables}


def _as_effort(thinking: Thinking, _: Json) -> Json:
    effort = _usual_effort(thinking) if _is_on(thinking) else "none"
    return {"reasoning_effort": effort} if effort else {}


ENGINE = ProviderProfile(
    _as_template_variables,
    takes_image_urls=False,  # An engine would fetch the image from inside the operator's network.
    is_an_engine=True,
    names=("llamacpp", "llama-swap", "vllm", "sglang"),
)
OPENROUTER = ProviderProfile(
    _as_reasoning_object,
    own_thinking_object="reasoning",
    takes_reasoning_budget=True,
    takes_reasoning_details=True,
    quirks=Quirks(reasoning_field="reasoning"),
    # Anthropic's models refuse reasoning that has no signature.
    for_models={"anthropic|claude": {"quirks": Quirks(reasoning_field=None)}},
    names=("openrouter",),
    listing_key="canonical_slug",
)
DEEPSEEK = ProviderProfile(
    _as_switch_and_effort,
    own_thinking_object="thinking",
    prefill_fields={"prefix": True},
    quirks=Quirks(needs_reasoning=True),
    names=("deepseek",),
)
MOONSHOT = ProviderProfile(
    _as_switch,  # K2.5 and K2.6 refuse an effort beside the switch.
    for_models={r"\bk3": {"spell_thinking": _as_effort_or_switch}},
    keeps_reasoning_by_switch=True,
    own_thinking_object="thinking",
    prefill_fields={"partial": True},
    quirks=Quirks(needs_reasoning=True, needs_words=True),
    serves_kimi=True,
    names=("moonshot",),
)
OLLAMA = ProviderProfile(_as_think, own_thinking_object="", takes_image_urls=False, has_ollamas_api=True)
OTHER = ProviderProfile(_as_effort, knows_thinking=False)
_HOSTED = (OPENROUTER, DEEPSEEK, MOONSHOT)


def provider_of(host: str, card: Json) -> ProviderProfile:
    """Recognise a provider by its host name and by one entry of its model list, which may be empty."""
    owner = card.get("owned_by")
    if owner in ENGINE.names:
        return ENGINE
    # A reseller also lists a model's maker as its owner, but it puts a slash in the model's id.
    words = [*host.split("."), owner] if "/" not in card.get("id", "") else host.split(".")
    for profile in _HOSTED:
        if (profile.listing_key and profile.listing_key in card) or any(name in words for name in profile.names):
            own = (fields for ids, fields in profile.for_models.items() if re.search(ids, card.get("id", ""), re.I))
            return replace(profile, **next(own, {}))
    return OTHER


@dataclass(frozen=True)
class UpstreamProfile:
    """All that a turn needs to know about its model on an upstream."""

    name: str
    """The name that clients see."""
    id: str
    """The name that the upstream has for the model."""
    provider: ProviderProfile = OTHER
    format: Format | None = None
    context: int | None = None
    no_vision_reason: str = ""

    @property
    def author(self) -> Author:
        return Author(self.name, "upstream", self.id)

    @property
    def is_kimi(self) -> bool:
        has_kimis_format = self.format is not None and self.format.name.startswith("kimi")
        return has_kimis_format or self.provider.serves_kimi or "kimi" in self.id.lower()
