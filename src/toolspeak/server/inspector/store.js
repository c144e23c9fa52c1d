// What the gateway has told the page: a summary of each turn, and the details of one.

import { getJson } from "./gateway.js";

const SOUND = ["stop", "tool_calls"];

/** An earlier release stored no problems, only how a turn ended. */
function withProblems(turn) {
  const kind = turn.repairs.includes("loop") ? "loop" : !SOUND.includes(turn.outcome) && turn.outcome.replace("_", "-");
  turn.problems ??= kind ? [{ kind, cause: turn.ending, cure: "", is_failure: true }] : [];
  return turn;
}

export class Store {
  turns = new Map();
  /** Each run is `{id, steps}`. Runs and steps are in the order in which they began, so no row ever moves. */
  runs = new Map();
  models = [];
  problems = [];
  /** The details of one turn as `{id, outcome, steps, data}`, or `{id, error}` if they failed to load. */
  details = {};
  #ended = new Map();
  #edition = "";
  #last = 0;
  #latestRequest = null;

  async update() {
    const { ended, running, models, problems } = await getJson(`inspector/news?edition=${this.#edition}&after=${this.#last}`);
    if (ended.edition !== this.#edition) this.#ended.clear();
    for (const turn of ended.turns) this.#ended.set(turn.id, withProblems(turn));
    [this.#edition, this.#last, this.models, this.problems] = [ended.edition, ended.last, models, problems];
    this.turns = new Map([...running.map((turn) => [turn.id, turn]), ...this.#ended]);
    const inOrder = [...this.turns.values()].sort((a, b) => a.started - b.started);
    const byRun = Map.groupBy(inOrder, (turn) => turn.conversation);
    this.runs = new Map([...byRun].map(([id, steps]) => [id, { id, steps }]));
  }

  /** Details that failed to load, or were of a running turn, are asked for again. So are those whose run went on. */
  async loadDetails({ id, outcome, conversation }) {
    const request = (this.#latestRequest = {});
    const known = this.details.id === id ? this.details : { id };
    const steps = this.runs.get(conversation).steps.length;
    const mayHaveResults = outcome === "tool_calls" && !known.data?.results.length && known.steps !== steps;
    if (known.outcome === outcome && outcome !== "running" && !mayHaveResults) return;
    const details = await getJson(`turns/${id}?prompt=0`).then(
      (data) => ({ id, outcome: data.outcome, steps, data }),
      (error) => ({ id, data: known.data, error }),
    );
    if (request === this.#latestRequest) this.details = details;
  }

  /** The details come with only the two ends of a long result. */
  async loadWholeResults() {
    const { id, data } = this.details;
    data.results = (await getJson(`turns/${id}`)).results;
  }
}
