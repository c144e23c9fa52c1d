"""Says in words what was found out about a template, for the head of a format file."""

from toolspeak.learning.choice import FormatChoice
from toolspeak.learning.proof import SAMPLE_TURN, written_by
from toolspeak.prompt.losses import flaws_of, losses_of
from toolspeak.prompt.template import ChatTemplate, probing
from toolspeak.prompt.traits import Traits, probe_traits

_ORIGINS = {
    "built in": "This is a built-in format, which reads all that the template shows.",
    "learned": "This format was learned from the template.",
    "generic": "This is the generic format: the model is taught its syntax in the system prompt.",
}


def report(choice: FormatChoice, source: str) -> str:
    with probing():
        template = ChatTemplate(choice.format.fixed(source))
        traits = probe_traits(template, choice.format)
        warnings = [*(loss.message for loss in losses_of(traits)), *flaws_of(template, choice.format, traits)]
    lines = [_ORIGINS[choice.origin], "", "Learned, and found anew whenever the template is used:"]
    lines += [f"- {finding}" for finding in _findings(traits)]
    lines += ["", "Assumed:", *(f"- {assumption}" for assumption in choice.assumed or ["nothing"])]
    if warnings:
        lines += ["", "Warnings:", *(f"- {warning}" for warning in warnings)]
    lines += ["", "A sample turn:", "", *written_by(choice.format, SAMPLE_TURN).splitlines()]
    # A TOML comment can hold no control character.
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def _findings(traits: Traits) -> list[str]:
    conventions, controls = traits.conventions, traits.controls
    efforts = ", ".join(f"{effort} as {word}" for effort, word in controls.efforts.items())
    findings = {
        "tools": "declared by the template" if traits.declares_tools else "described by toolspeak",
        "calls": "written by the template" if conventions.shows_calls else "written into the content by toolspeak",
        "reasoning is read from": conventions.reasoning_field if conventions.shows_reasoning else "",
        "thinking is turned off with": controls.off if controls.has_switch else "",
        "effort": efforts and f"{controls.effort_variable} takes {efforts}",
        "budget": controls.budget_variable,
        "old reasoning is kept with": dict([traits.keeps_reasoning_when]) if traits.keeps_reasoning_when else "",
    }
    return [f"{subject}: {finding or 'none'}" for subject, finding in findings.items()]
