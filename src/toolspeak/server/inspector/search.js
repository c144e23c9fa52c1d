// The steps that hold the text in the search box. They are fetched when the text changes, so no row moves by itself.

import { getJson } from "./gateway.js";
import { count, counted } from "./words.js";

const MOST_MATCHES = 1000;

export class Search {
  text = "";
  /** The ids of the turns that were found, the newest first. This is null until the gateway has answered. */
  ids = null;
  #error = null;
  #latestRequest = null;

  async find(text, isForced) {
    if (text === this.text && !isForced && !this.#error) return;
    const request = (this.#latestRequest = {});
    if (text !== this.text) [this.text, this.ids, this.#error] = [text, null, null];
    if (!text) return;
    const [ids, error] = await getJson(`turns?${new URLSearchParams({ q: text, limit: MOST_MATCHES })}`).then(
      (turns) => [turns.map((turn) => turn.id), null],
      (error) => [null, error],
    );
    if (request === this.#latestRequest) [this.ids, this.#error] = [ids, error];
  }

  get sentence() {
    if (this.#error) return `The search failed: ${this.#error.message}.`;
    if (!this.ids) return "Searching…";
    if (!this.ids.length) return `No step in the journal holds “${this.text}”.`;
    if (this.ids.length === MOST_MATCHES) return `These are the newest ${count(MOST_MATCHES)} steps that hold “${this.text}”.`;
    return `${counted(this.ids.length, "step holds", "steps hold")} “${this.text}”.`;
  }
}
