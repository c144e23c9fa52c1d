"""Studies the model that an engine serves, to find its template, its format and its vocabulary."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

from toolspeak.backends.engine.protocol import Engine, ModelFacts
from toolspeak.backends.options import ModelConfig
from toolspeak.conversation import ChatMessage, Effort, Request, Sampling, Thinking
from toolspeak.errors import SetupError
from toolspeak.formats import FORMATS, GENERIC, is_built_in, name_of
from toolspeak.formats.description import Format
from toolspeak.journal.record import Author
from toolspeak.learning.choice import FormatChoice, check_vocabulary, choose_format
from toolspeak.models.added_tokens import find_added_tokens
from toolspeak.models.generation_config import configured_sampling
from toolspeak.models.templates import FoundTemplate, find_template
from toolspeak.prompt.probes import said, try_render
from toolspeak.prompt.renderer import Renderer
from toolspeak.prompt.template import ChatTemplate, probing
from toolspeak.prompt.traits import token_shaped_text

log = logging.getLogger("toolspeak")


@dataclass(frozen=True)
class ModelProfile:
    """All that a turn needs to know of its model."""

    facts: ModelFacts
    name: str
    format: Format
    origin: str
    """Where the format came from."""
    renderer: Renderer
    plain_renderer: Renderer | None
    """The renderer for conversations without tools, if the model has another template for those."""
    configured_sampling: Sampling
    no_vision_reason: str
    """Why the model cannot be shown images. This is empty if it can."""
    template: str = ""

    @cached_property
    def format_name(self) -> str:
        """The text by which the library knows the format."""
        return self.format.name if is_built_in(self.format) else name_of(self.format)

    @property
    def author(self) -> Author:
        return Author(self.name, self.format.name, self.facts.name)

    @property
    def described_format(self) -> str:
        return f"format {self.format.name}" + (f", {self.origin}" if self.origin != self.format.name else "")

    def renderer_for(self, request: Request) -> Renderer:
        uses_tools = request.tools or any(message.calls for message in request.history)
        return self.renderer if uses_tools else self.plain_renderer or self.renderer


async def load_profile(engine: Engine, options: ModelConfig, file: Path | None = None) -> ModelProfile:
    """Study an engine's model. `file` is its GGUF, if toolspeak started the engine."""
    facts = await engine.facts()
    found = options.template or await asyncio.to_thread(_engines_template, facts)
    choice, in_template = await asyncio.to_thread(_study, found.source, options.format)
    format = choice.format
    bos, eos = facts.bos_token or found.bos_token, facts.eos_token or found.eos_token
    telling = [token for known in FORMATS.values() for token in known.own_tokens]
    candidates = [*telling, *format.markers, *format.other_tokens, *in_template, bos, eos]
    tokens = await engine.special_tokens(filter(None, candidates))
    try:
        if not (options.template and options.format):
            check_vocabulary(found.source, tokens)
    except SetupError:
        if options.template or not file:
            raise
        # An engine that cannot parse a model's template reports a stock one instead.
        own = await asyncio.to_thread(_own_template, file, found)
        return await load_profile(engine, replace(options, template=own), file)

    added = facts.added_tokens or found.special_tokens
    if facts.repository and not added:
        added = await asyncio.to_thread(_added_tokens, options.template_place, facts.repository)

    def renderer_of(source: str) -> Renderer:
        return Renderer(source, format, bos, eos, [*tokens, *added])

    renderer = await asyncio.to_thread(renderer_of, found.source)
    await _check_control_tokens(
        engine, facts, renderer, {*in_template, bos, eos} - {"", *tokens}, {*added, facts.bos_token}
    )
    for loss in renderer.losses:
        log.warning("%s%s.", loss.message[0].upper(), loss.message[1:])
    plain_renderer = await asyncio.to_thread(renderer_of, found.plain_source) if found.plain_source else None
    # A syntax is shared by models with different turn markers, and only the template knows those.
    between_turns = sorted(token for token in tokens if token in renderer.traits.between_turns)
    for assumption in choice.assumed:
        log.warning("Assumed: %s.", assumption)
    name, format = options.name or facts.name, format.with_end_tokens([*between_turns, eos])
    if facts.defaults.thinking.enabled is None:
        seen, told = await thinking_of(engine, renderer), facts.defaults.thinking
        facts = replace(
            facts, defaults=replace(facts.defaults, thinking=Thinking(seen.enabled, seen.effort, told.budget))
        )
    places = (facts.repository or "", str(file or facts.weights_file), options.template_place)
    configured = await asyncio.to_thread(configured_sampling, *places)
    no_vision_reason = await engine.no_vision_reason(renderer.traits.image_placeholder)
    return ModelProfile(
        facts, name, format, choice.origin, renderer, plain_renderer, configured, no_vision_reason, found.source
    )


async def _check_control_tokens(
    engine: Engine, facts: ModelFacts, renderer: Renderer, unread: set[str], special: set[str]
) -> None:
    """Refuse an engine whose tokenizer reads the template's control tokens as text, since every prompt would be wrong.

    `unread` holds the template's tokens that the engine does not read as one token each.
    """
    held = sorted(token for token in unread if token in special or token in facts.first_tokens)
    # Some tokenizers put a space before any text, so that even a special token becomes two.
    if as_text := [token for token in held if await engine.count_tokens([token * 4]) > 5]:
        raise SetupError(
            f"the engine's tokenizer reads the control tokens {', '.join(as_text[:5])} as plain text, although the "
            "model has them. vLLM's own tokenizer for Mistral does that; start vLLM with --tokenizer-mode hf."
        )
    if lacking := sorted(token for token in unread.difference(held) if token in renderer.traits.between_turns):
        log.warning(
            "The engine reads %s as plain text, although the template ends turns with that. "
            "Check that the template is this model's own.",
            ", ".join(lacking),
        )


def _study(source: str, given: Format | None) -> tuple[FormatChoice, list[str]]:
    """Choose the template's format, and list the texts in it that may be special tokens."""
    if given is None:
        choice = choose_format(source)
    else:
        choice = FormatChoice(
            given, "generic" if given == GENERIC else "built in" if is_built_in(given) else "from a file"
        )
    with probing():
        return choice, sorted(token_shaped_text(ChatTemplate(source)))


def _engines_template(facts: ModelFacts) -> FoundTemplate:
    if facts.tool_template:
        return FoundTemplate(facts.tool_template, plain_source=facts.template or "")
    if facts.template:
        return FoundTemplate(facts.template)
    if facts.template_file and Path(facts.template_file).is_file():
        return find_template(facts.template_file)
    if facts.template_file:
        log.warning(
            "The engine was started with the template %s, which is no file here. The model's own is used instead; "
            "pass a copy with --template.",
            facts.template_file,
        )
    reason = "the engine has no chat template for this model"
    if facts.repository:
        try:
            return find_template(facts.repository)
        except SetupError as error:
            reason += f", and {error}"
    raise SetupError(
        f"{reason}; pass one with --template. DeepSeek V4 and Kimi K3 come with none, but llama.cpp has theirs in "
        "its folder models/templates."
    )


def _added_tokens(template_place: str, repository: str) -> tuple[str, ...]:
    """Find the special tokens in the model's own files, for an engine that can neither list nor search them."""
    with suppress(SetupError):
        if template_place and (tokens := find_added_tokens(template_place)):
            return tokens
    try:
        return find_added_tokens(repository)
    except SetupError as error:
        log.warning(
            "Only the special tokens of the template are kept out of users' text, since %s. "
            "Pass the model's folder or repository with --template.",
            error,
        )
        return ()


def _own_template(file: Path, otherwise: FoundTemplate) -> FoundTemplate:
    try:
        return find_template(str(file))
    except SetupError:
        return otherwise


async def thinking_of(engine: Engine, renderer: Renderer) -> Thinking:
    """Find the engine's default thinking mode.

    The engine renders a prompt with no setting, and then with each explicit setting. The one that gives the same prompt
    is its default. It is returned only if it would also change our own prompt.
    """

    def ours(hint: Thinking) -> str:
        return renderer.render(Request((ChatMessage("user", ("a",)),), thinking=hint)).masked

    def plain(hint: Thinking) -> str:
        return try_render(renderer.template, [said("user", "a")], variables=controls.variables(hint, {}))

    async def its(hint: Thinking) -> str | None:
        return await engine.own_prompt(controls.variables(hint, {}))

    controls = renderer.traits.controls
    if not (controls.has_switch or controls.efforts) or (unhinted := await its(Thinking())) is None:
        return Thinking()
    efforts = [Thinking(True, effort) for effort in get_args(Effort) if controls.efforts]
    prompts = {hint: await its(hint) for hint in (*efforts, Thinking(True), Thinking(False))}
    # An engine that ignores the variables writes one prompt for all.
    if len(set(prompts.values())) < 2:
        return Thinking()
    fitting = [hint for hint, prompt in prompts.items() if prompt == unhinted]
    efforts_matter = len({prompts[hint] for hint in efforts}) > 1
    hint = next((hint for hint in fitting if efforts_matter or not hint.effort), Thinking())
    # An effort that does not change the template's prompt was never set, and must not override the vendor's.
    if hint.effort and plain(hint) == plain(Thinking(True)):
        hint = Thinking(True)
    return hint if ours(hint) != ours(Thinking()) else Thinking()
