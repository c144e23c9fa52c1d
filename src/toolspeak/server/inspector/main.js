// The page is drawn from two things: the store, which polling changes, and the place, which only the user does.

import { chart } from "./chart.js";
import { byId, html, isScrolledToEnd, patch } from "./dom.js";
import { KeyNeeded, get, getJson, useKey } from "./gateway.js";
import { List } from "./list.js";
import { moveTo, place, readPlace } from "./place.js";
import { runCells, stepCells } from "./rows.js";
import { Store } from "./store.js";
import { advice, highlighter, turnView } from "./turn.js";
import { welcome } from "./welcome.js";

const POLL_MS = 700;
const ID_LENGTH = 24;

const store = new Store();
const runList = new List(byId("runs"), runCells, (run, isSmall) => go({ run, turn: "" }, isSmall));
const stepList = new List(byId("steps"), stepCells, (turn, isSmall) => go({ turn }, isSmall));
/** Each step is `{id, number, turn}`. There is no `step` if the place names a turn that is gone. */
let shown = { run: null, steps: [], step: null };

const hasProblems = (step) => step.turn.problems.length > 0;
const problemBefore = () => shown.steps.findLast((step) => hasProblems(step) && step.number < shown.step?.number);
const problemAfter = () => shown.steps.find((step) => hasProblems(step) && step.number > (shown.step?.number ?? 0));

function go(change, isSmall = false) {
  moveTo(change, isSmall);
  refresh(true);
}

async function refresh(hasMoved) {
  byId("empty").hidden = store.turns.size > 0;
  byId("panels").hidden = !store.turns.size;
  patch(byId("notices"), store.problems.map((problem) => advice(problem)));
  if (!store.turns.size) return patch(byId("empty"), welcome(store.models));
  draw(hasMoved);
  if (!shown.step) return;
  await store.loadDetails(shown.step.turn);
  drawTurn();
}

function draw(hasMoved) {
  const earlier = shown;
  const run = store.runs.get(store.turns.get(place.turn)?.conversation ?? place.run) ?? store.latestRun;
  moveTo({ run: run.id }, true);
  const steps = run.steps.map((turn, index) => ({ id: turn.id, number: index + 1, turn }));
  const step = place.turn ? steps.find(({ id }) => id === place.turn) : steps.at(-1);
  shown = { run, steps, step };

  hasMoved ||= run.id !== earlier.run?.id;
  // The chart comes first, since its height decides how far the lists must scroll.
  patch(byId("chart"), chart(steps, step?.id, byId("chart").clientWidth - 24));
  runList.show([...store.runs.values()], run.id, { hasMoved, follows: false });
  stepList.show(place.only ? steps.filter(hasProblems) : steps, step?.id, { hasMoved, follows: !place.turn });
  byId("only-problems").checked = Boolean(place.only);
  byId("previous").disabled = !problemBefore();
  byId("next").disabled = !problemAfter();
  byId("follow").setAttribute("aria-pressed", !place.turn);
  if (step?.id !== earlier.step?.id) {
    byId("turn").replaceChildren();
    byId("turn").scrollTop = 0;
  }
  drawTurn();
}

function drawTurn() {
  const { step } = shown;
  if (!step) return patch(byId("turn"), html("h2", { id: "ending" }, "That turn is not in the journal. It may have been evicted."));
  const wasAtEnd = byId("output") ? isScrolledToEnd(byId("output")) : true;
  patch(byId("turn"), turnView(step, store.details.id === step.id ? store.details : {}));
  if (wasAtEnd && step.turn.outcome === "running") byId("output")?.scrollTo(0, byId("output").scrollHeight);
}

async function saveCase(id) {
  const line = `${await (await get(`turns/${id}/case`)).text()}\n`;
  const href = URL.createObjectURL(new Blob([line], { type: "application/jsonl" }));
  html("a", { href, download: `case-${id.slice(0, 8)}.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

async function fillPrompt(pre, id) {
  const text = await getJson(`turns/${id}`).then(
    ({ prompt, markers }) => highlighter(markers)(prompt ?? "The journal no longer has this prompt."),
    (error) => `It cannot be loaded: ${error.message}.`,
  );
  patch(pre, text);
}

function report(error) {
  const isKeyNeeded = error instanceof KeyNeeded;
  byId("key-form").hidden = !isKeyNeeded;
  byId("status").textContent = isKeyNeeded ? error.message : `Cannot update: ${error.message}`;
}

async function poll() {
  try {
    await store.update();
    byId("key-form").hidden = true;
    patch(byId("status"), "Live");
    await refresh(false);
  } catch (error) {
    report(error);
  }
  setTimeout(poll, POLL_MS);
}

const on = (id, type, handle, options) => byId(id).addEventListener(type, handle, options);

on("previous", "click", () => go({ turn: problemBefore().id }));
on("next", "click", () => go({ turn: problemAfter().id }));
on("follow", "click", () => go({ turn: place.turn ? "" : shown.step.id }));
on("only-problems", "change", ({ target }) => go({ only: target.checked ? "problems" : "" }));
on("chart", "click", ({ target }) => target.dataset.turn && go({ turn: target.dataset.turn }));
on("turn", "click", ({ target }) => target.id === "save" && saveCase(shown.step.id).catch(report));
on("turn", "toggle", ({ target }) => target.id === "whole-prompt" && target.open && fillPrompt(target.lastChild, shown.step.id), true);
// Once the user has begun to read a turn, a newer turn must not take its place.
for (const type of ["pointerdown", "wheel", "focusin"]) {
  on("turn", type, () => place.turn || go({ turn: shown.step.id }, true), { passive: true });
}
on("find-form", "submit", (event) => {
  event.preventDefault();
  go({ turn: byId("find").value.trim().slice(-ID_LENGTH) });
  event.target.reset();
});
on("key-form", "submit", (event) => {
  event.preventDefault();
  useKey(byId("key").value);
});
addEventListener("keydown", (event) => {
  const upAndDown = event.target === document.body ? { ArrowUp: -1, ArrowDown: 1 } : {};
  if (!event.target.matches("#find, #key")) stepList.handleKey(event, { ArrowLeft: -1, ArrowRight: 1, ...upAndDown });
});
addEventListener("resize", () => shown.run && refresh(false));
addEventListener("popstate", () => {
  readPlace();
  refresh(true);
});
readPlace();
poll();
