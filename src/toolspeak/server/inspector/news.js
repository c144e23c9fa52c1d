// What has happened while the page was open: which run deserves to be followed, and which problems have not been seen.

const LONGEST_PAUSE = 120;

const isRunning = (turn) => turn.outcome === "running";

const lastActive = ({ steps }) => (steps.some(isRunning) ? Infinity : steps.at(-1).started + steps.at(-1).seconds);

/**
 * Returns the run that began last. Once that has ended, as a request for a title soon does, an older run that goes on
 * takes its place. A run that waits for its tools has not ended, so two agents do not make the page jump between them.
 */
export function newestRun(runs) {
  const latest = runs.reduce((most, run) => Math.max(most, lastActive(run)), 0);
  const now = runs.reduce((most, { steps }) => Math.max(most, steps.at(-1).started + steps.at(-1).seconds), 0);
  const waitsForTools = (run) => run.steps.at(-1).outcome === "tool_calls" && now - lastActive(run) < LONGEST_PAUSE;
  return runs.findLast((run) => lastActive(run) === latest || waitsForTools(run));
}

export class NewProblems {
  /** The ids of the turns whose problems are older than the page, or have been shown. */
  #seen = null;
  unseen = [];

  update(turns, shownId) {
    const troubled = turns.filter((turn) => turn.problems.length);
    this.#seen ??= new Set(troubled.map((turn) => turn.id));
    if (troubled.some((turn) => turn.id === shownId)) this.#seen.add(shownId);
    this.unseen = troubled.filter((turn) => !this.#seen.has(turn.id)).sort((a, b) => a.started - b.started);
  }

  /** Returns the newest. The others of its run count as seen too, since the list of steps then shows them. */
  take() {
    const newest = this.unseen.at(-1);
    for (const turn of this.unseen) if (turn.conversation === newest.conversation) this.#seen.add(turn.id);
    return newest;
  }
}
