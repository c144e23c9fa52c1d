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
  /** The details of one turn as `{id, outcome, data}`, or `{id, error}` if they failed to load. */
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

  get latestRun() {
    return [...this.runs.values()].reduce((a, b) => (a.steps.at(-1).started > b.steps.at(-1).started ? a : b));
  }

  /** Details that failed to load, or were of a running turn, are asked for again. */
  async loadDetails({ id, outcome }) {
    const request = (this.#latestRequest = {});
    const known = this.details.id === id ? this.details : { id };
    if (known.outcome === outcome && outcome !== "running") return;
    const details = await getJson(`turns/${id}?prompt=0`).then(
      (data) => ({ id, outcome: data.outcome, data }),
      (error) => ({ id, data: known.data, error }),
    );
    if (request === this.#latestRequest) this.details = details;
  }
}
