import { html } from "./dom.js";
import { addressOf } from "./place.js";
import { GROUPS, cacheShare, count, counted, gravity, listed, seconds, tallied, time } from "./words.js";

const VERDICTS = {
  same: () => "It is the same as the previous prompt.",
  appends: (at) => `It only adds to the previous prompt and output, from character ${at}:`,
  "keeps-prompt": (at) => `It keeps the previous prompt, and leaves that turn's output at character ${at}:`,
  differs: (at) => `It differs from the previous prompt at character ${at}, so a cache can reach only that far:`,
};

export function highlighter(markers) {
  const escaped = [...markers].sort((a, b) => b.length - a.length).map((text) => text.replace(/[^\w]/g, "\\$&"));
  const pattern = new RegExp(`(${escaped.join("|") || "(?!)"})`);
  return (text) => text.split(pattern).map((part, index) => (index % 2 ? html("mark", {}, part) : part));
}

/** The first failure's cause is left out here, because it is the heading already. */
export function advice(problem, heading) {
  const cure = problem.cure.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
  const cause = problem.cause !== heading && html("b", {}, `${problem.cause} `);
  return (cause || problem.cure) && html("p", { class: `advice ${gravity([problem])}`, "data-kind": problem.kind }, cause, cure);
}

function facts(turn, number, format) {
  const { prompt_tokens, completion_tokens } = turn.usage;
  const share = cacheShare(turn);
  return listed(
    `Step ${number}`,
    time(turn),
    turn.team && `team ${turn.team}`,
    turn.model,
    turn.replica && `on ${turn.replica}`,
    turn.api,
    format && `format ${format}`,
    prompt_tokens > 0 && counted(prompt_tokens, "prompt token") + (share ? `, ${share} cached` : ""),
    completion_tokens > 0 && `${count(completion_tokens)} generated`,
    turn.outcome !== "killed" && seconds(turn.seconds),
    completion_tokens > 0 && `first token at ${seconds(turn.seconds_to_first_token)}`,
  );
}

function sampling(details) {
  const said = Object.entries(details.sampling).filter(([name, { source }]) => source !== "neutral" || name === "temperature");
  return said.map(([name, { value, source }]) => `${name} ${value} (${source})`).join(", ");
}

const cutMark = (words) => html("span", { class: "cut" }, `[${words}]`);

const resultText = ({ text, left_out, end, images }) => [
  text,
  left_out && cutMark(`${counted(left_out, "character")} left out`),
  end,
  images > 0 && cutMark(`${counted(images, "image")}, not kept`),
];

function result(found) {
  if (!found) return html("p", {}, html("small", {}, "The journal has no result for this call."));
  const button = found.left_out && html("button", { class: "whole" }, "Show the whole result");
  return html("div", { class: "result" }, html("small", {}, "Its result"), html("pre", { tabindex: 0 }, resultText(found)), button);
}

function received({ reasoning, content, tool_calls }, results) {
  return [
    html("div", {}, reasoning && [html("small", {}, "Reasoning"), html("pre", { class: "reasoning" }, reasoning)]),
    html("div", {}, content && [html("small", {}, "Content"), html("pre", {}, content)]),
    !(reasoning || content || tool_calls.length) && html("p", {}, "Nothing."),
    tool_calls.map((call) => [
      html("small", {}, `Call to ${call.name}`),
      html("pre", {}, call.arguments),
      result(results.find(({ call_id }) => call_id === call.id)),
    ]),
  ];
}

function diagnostics(details, group, marked) {
  const items = details.diagnostics
    .filter((note) => details.groups[note.kind] === group)
    .map((note) => {
      const text = note.text && html("details", {}, html("summary", {}, "The text concerned"), html("pre", {}, marked(note.text)));
      return html("li", {}, html("span", { class: "flag" }, note.kind), ` ${note.message}`, text);
    });
  return items.length > 0 && html("div", { id: group }, html("h3", {}, tallied(items.length, group)), html("ul", {}, items));
}

function image({ sha256, media_type, size }) {
  return html("li", {}, `An image was shown: ${media_type}, ${count(size)} bytes, SHA-256 ${sha256.slice(0, 16)}…`);
}

function change({ kind, offset, before, removed, is_removed_cut, added, after, left_out }, marked) {
  const excerpt = [
    before.length < offset && "…",
    marked(before),
    removed && html("del", {}, marked(removed)),
    is_removed_cut && cutMark("more was removed"),
    added && html("ins", {}, marked(added)),
    marked(after),
    left_out > 0 && cutMark(`${counted(left_out, "more character")}, shown under “The exact prompt”`),
  ];
  return [html("p", { id: "difference" }, VERDICTS[kind](count(offset))), kind !== "same" && html("pre", {}, excerpt)];
}

function prompt(details, marked) {
  if (details.prompt === null) return html("p", {}, "The journal no longer has this prompt.");
  const comparison = details.difference ? change(details.difference, marked) : html("p", {}, "There is no earlier prompt to compare it with.");
  // A long prompt has thousands of markers, so it is fetched and laid out only when asked for.
  const whole = html("details", { id: "whole-prompt" }, html("summary", {}, "The exact prompt"), html("pre", { "data-filled-later": "" }));
  return [html("div", {}, comparison), whole];
}

function texts(details) {
  const marked = highlighter(details.markers);
  const [retries, ...others] = GROUPS.map((group) => diagnostics(details, group, marked));
  return [
    retries,
    html(
      "div",
      { class: "pair" },
      html("div", {}, html("h3", {}, "The model wrote"), html("pre", { id: "output", tabindex: 0 }, marked(details.output))),
      html("div", { id: "received" }, html("h3", {}, "The client received"), received(details.delivered, details.results)),
    ),
    others,
    html("h3", {}, "Prompt"),
    html("ul", { id: "images" }, details.images.map(image)),
    prompt(details, marked),
  ];
}

export function turnView({ number, turn }, { data, error }) {
  const details = data?.format && data;
  const read = turn.outcome === "running" && turn.progress;
  return [
    html(
      "div",
      { class: "title" },
      html("h2", { id: "ending", class: turn.outcome !== "running" && gravity(turn.problems) === "bad" && "bad" }, turn.ending),
      details && html("button", { id: "save" }, "Save as a case"),
    ),
    read && html("progress", { max: read.total, value: read.processed, "aria-label": "The prompt, read so far" }),
    html("div", { id: "advice" }, turn.problems.map((problem) => advice(problem, turn.ending))),
    html("p", {}, html("small", { id: "facts" }, facts(turn, number, details?.format))),
    html(
      "p",
      {},
      html("small", {}, "Turn ", html("a", { id: "link", href: addressOf({ turn: turn.id }) }, turn.id)),
      html("small", { id: "sampling" }, details && sampling(details) && ` · ${sampling(details)}`),
    ),
    error && html("p", { id: "failure" }, `Its details cannot be loaded: ${error.message}. The page keeps trying.`),
    html("div", {}, details && texts(details)),
  ];
}
