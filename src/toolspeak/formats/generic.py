"""For a model with no tool syntax of its own: it is taught the hermes syntax and held to it by the grammar."""

from toolspeak.formats.description import Format, TemplateQuirks
from toolspeak.formats.hermes import HERMES

GENERIC = Format(
    name="generic",
    calls=HERMES.calls,
    call_list=HERMES.call_list,
    reasoning=HERMES.reasoning,
    # A model that was never trained to end its turn after a call writes the next one instead, without end.
    most_forced_calls=4,
    other_tokens=HERMES.other_tokens,
    template=TemplateQuirks(tools_as_text=True),
)
