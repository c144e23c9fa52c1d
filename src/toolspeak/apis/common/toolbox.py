"""The tools of one request: those that it declares, and those that its history loads on the way."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from toolspeak.conversation import ChatMessage, LoadedTools, Tool, ToolChoice
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic


class Toolbox:
    def __init__(self, declared: Iterable[Tool], notes: list[Diagnostic]) -> None:
        self.by_name = {tool.name: tool for tool in declared}
        self._notes = notes
        self._loaded: set[str] = set()
        self.removed: set[str] = set()
        """The tools that the history has withdrawn. They stay declared, so that the prompt keeps its prefix."""

    def load(self, tools: Iterable[Tool]) -> LoadedTools:
        """Load tools. A later definition replaces an earlier one, unless the earlier one is declared at the top of the
        prompt.
        """
        loaded = []
        for tool in tools:
            known = self.by_name.get(tool.name)
            if not known or known.deferred:
                self.by_name[tool.name] = replace(tool, deferred=True)
            elif known.function != tool.function:
                message = f"left out a second definition of {tool.name!r}; the one in `tools` holds"
                self._notes.append(Diagnostic("tool-left-out", message))
            self._loaded.add(tool.name)
            self.removed.discard(tool.name)
            loaded.append(self.by_name[tool.name])
        return LoadedTools(tuple(loaded))

    @property
    def loaded(self) -> LoadedTools:
        """The deferred tools that have been loaded and not withdrawn."""
        names = self._loaded - self.removed
        return LoadedTools(tuple(tool for name, tool in self.by_name.items() if tool.deferred and name in names))

    def narrowed(self, choice: ToolChoice, tools: Sequence[Tool]) -> ToolChoice:
        """Return the choice without the withdrawn tools."""
        if choice.mode == "none" or self.removed.isdisjoint(tool.name for tool in tools):
            return choice
        names = tuple(name for name in choice.names or (tool.name for tool in tools) if name not in self.removed)
        if not names and choice.mode == "required":
            raise RequestError("tool_choice demands a call, but the history has removed every tool that it allows")
        return replace(choice, names=names) if names else ToolChoice("none")

    def usable(self, history: Sequence[ChatMessage], chosen: Iterable[str]) -> tuple[Tool, ...]:
        """Return the tools that can be called.

        A deferred tool that is in use but no longer loaded is declared at the top.
        """
        in_use = {*chosen, *(call.name for entry in history for call in entry.calls)}
        return tuple(
            replace(tool, deferred=False) if tool.deferred and name not in self._loaded else tool
            for name, tool in self.by_name.items()
            if not tool.deferred or name in self._loaded or name in in_use
        )
