"""A description is checked data."""

import pytest
from msgspec.structs import replace

from tests.support.descriptions import DESCRIBED, described
from toolspeak import SetupError
from toolspeak.formats import FORMATS
from toolspeak.formats.description import Format
from toolspeak.formats.files import from_toml, to_toml
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.turns.markup import Reasoning

HEAD, TAGS = LabelHead("<call={name}>"), TagArguments("<key={name}>", "</key>")
FILE = 'version = 1\nname = "a"\n[[calls]]\nhead = { kind = "label", pattern = "<call={name}>" }\n'


@pytest.mark.slow
def test_each_is_the_same_after_being_written_as_toml():
    for format in (*FORMATS.values(), *(described(entry)[1] for entry in DESCRIBED)):
        assert from_toml(to_toml(format)) == format


@pytest.mark.parametrize(
    ("build", "field"),
    [
        (lambda: Format("a", ()), "Format.calls"),
        (lambda: Format(" ", (Call(HEAD),)), "Format.name"),
        (lambda: Format("a", (Call(HEAD),), end_tokens="</s>"), "Format.end_tokens"),
        (lambda: Format("a", (Call(HEAD),), role_markers=("",)), "Format.role_markers"),
        (lambda: Format("a", (Call(HEAD, closer="</s>"),), end_tokens=("</s>",)), "Format.end_tokens"),
        (lambda: Format("a", (Call(HEAD), Call(MemberHead()))), "Format.calls"),
        (lambda: Format("a", (Call(HEAD),), CallList("<calls>", bracketed=True)), "Format.calls"),
        (lambda: replace(FORMATS["gpt-oss"], calls=(Call(HEAD),)), "Format.calls"),
        (lambda: LabelHead("<call>"), "LabelHead.pattern"),
        (lambda: LabelHead("{name}:"), "LabelHead.pattern"),
        (lambda: LabelHead("<call={tool}>"), "LabelHead.pattern"),
        (lambda: LabelHead("<call={id}{name}>"), "LabelHead.pattern"),
        (lambda: LabelHead("<call={id}>", "{name}", "("), "LabelHead.foreign_id"),
        (lambda: MemberHead("<call>", name_key="arguments"), "MemberHead.name_key"),
        (lambda: Call(HEAD, TAGS), "Call.closer"),
        (lambda: Call(MemberHead("<call>"), TAGS, "</call>"), "Call.arguments"),
        (lambda: TagArguments("<key={name}", "</key>"), "TagArguments.key"),
        (lambda: TagArguments("<key={name}>", ""), "TagArguments.value_closer"),
        (lambda: CallList(closer="</calls>"), "CallList.closer"),
        (lambda: Reasoning(opener="x" * 201), "Reasoning.opener"),
        (lambda: Reasoning(closer="<think>"), "Reasoning.closer"),
    ],
)
def test_one_that_no_reader_could_follow_is_refused_by_its_field(build, field):
    with pytest.raises(SetupError, match=field):
        build()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name = ", "not TOML"),
        (FILE.replace("version = 1\n", ""), "version is missing"),
        (FILE.replace("version = 1", "version = 2"), "version is 2"),
        (FILE + 'closr = "x"', r"unknown field `closr` - at `\$.calls\[0\]`"),
        (FILE + "closer = 1", r"\$.calls\[0\].closer"),
        (FILE.replace('"label"', '"tag"'), r"\$.calls\[0\].head.kind"),
        (FILE.replace("{name}", "{nme}"), r"LabelHead.pattern has the slot \{nme\}"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place_of_the_fault(text, cause):
    assert from_toml(FILE).calls == (Call(HEAD),)
    with pytest.raises(SetupError, match=cause):
        from_toml(text)
