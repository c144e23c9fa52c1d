import { html } from "./dom.js";
import { cacheShare, counted, gravity, listed, shortTime, tallied, time } from "./words.js";

const flag = (kind, name) => html("span", { class: `flag ${kind}` }, name);
const line = (...cells) => html("div", { class: "line" }, ...cells);
const growing = (tag, text) => html(tag, { class: "grow", title: text }, text);
const when = (turn) => html("small", { class: "when", title: time(turn) }, shortTime(turn));

/** An agent that compacts its history no longer sends its task, so the earliest real one names the run. */
function nameOf({ id, steps }) {
  if (id === "refused") return "Requests that could not be read";
  return (steps.find((turn) => turn.task && !turn.is_small_talk) ?? steps.findLast((turn) => turn.task))?.task ?? "A run with no task";
}

/** If a run has several models, each is given with its own problems. */
function modelsOf(steps) {
  const byModel = [...Map.groupBy(steps.filter((turn) => turn.model), (turn) => turn.model)];
  const described = byModel.map(([model, own]) => {
    const problems = own.filter((turn) => turn.problems.length).length;
    return byModel.length > 1 && problems ? `${model} (${counted(problems, "problem")})` : model;
  });
  return described.join(", ");
}

export function runCells(run) {
  const { steps } = run;
  const { client, api, team } = steps.findLast((turn) => turn.model) ?? steps[0];
  const troubled = steps.filter((turn) => turn.problems.length);
  return [
    line(
      growing("span", nameOf(run)),
      steps.some((turn) => turn.outcome === "running") && flag("live", "running"),
      troubled.length > 0 && flag(gravity(troubled.flatMap((turn) => turn.problems)), counted(troubled.length, "problem")),
    ),
    line(growing("small", listed(team, client || api, modelsOf(steps))), when(steps[0]), html("small", {}, counted(steps.length, "step"))),
  ];
}

/** `showsModel` is set in a run that has several models. */
export function stepCells({ number, turn, showsModel }) {
  const gist = turn.gist || turn.calls.join(", ");
  return line(
    html("b", {}, `${number}`),
    // Arguments would push the later names of parallel calls out of the row, so those stand alone.
    html("span", { class: "grow", title: gist }, turn.calls.length > 1 ? namesOf(turn.calls) : gist),
    showsModel && html("small", { class: "model", title: turn.model }, turn.model),
    turn.outcome === "running" && flag("live", "running"),
    turn.problems.slice(0, 2).map((problem) => flag(gravity([problem]), problem.kind.replaceAll("-", " "))),
    ["retries", "repairs"].map((group) => turn.tally[group] > 0 && flag("", tallied(turn.tally[group], group))),
    html("small", { title: "The share of the prompt that was cached" }, cacheShare(turn)),
  );
}

export const matchCells = ({ turn, run }) => [
  stepCells({ number: run.steps.indexOf(turn) + 1, turn }),
  line(growing("small", nameOf(run)), when(turn)),
];

const namesOf = (calls) =>
  [...Map.groupBy(calls, (name) => name)].map(([name, { length }]) => (length > 1 ? `${name} ×${length}` : name)).join(", ");
