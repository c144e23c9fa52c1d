// The page is drawn from two things: the store, which polling changes, and the place, which only the user does.

import { chart } from "./chart.js";
import { byId, html, isScrolledToEnd, patch } from "./dom.js";
import { KeyNeeded, get, getJson, useKey } from "./gateway.js";
import { List } from "./list.js";
import { moveTo, place, readPlace } from "./place.js";
import { NewProblems, newestRun } from "./news.js";
import { matchCells, runCells, stepCells } from "./rows.js";
import { Search } from "./search.js";
import { Store } from "./store.js";
import { advice, highlighter, turnView } from "./turn.js";
import { welcome } from "./welcome.js";
import { counted } from "./words.js";

const POLL_MS = 700;
const TYPING_MS = 200;
const ID_LENGTH = 24;
const TITLE = document.title;

const [store, search, newProblems] = [new Store(), new Search(), new NewProblems()];
const runList = new List(byId("runs"), runCells, (run, isSmall) => go({ run, turn: "", q: "" }, isSmall));
const stepList = new List(byId("steps"), stepCells, (turn, isSmall) => go({ turn }, isSmall));
const matchList = new List(byId("matches"), matchCells, (turn, isSmall) => go({ turn }, isSmall));
/** Each step is `{id, number, turn}`. There is no `run` or no `step` if the place names one that is gone. */
let shown = { run: null, steps: [], step: null };
/** On a narrow screen the turn lies below the lists, so a link to one has to scroll to it. */
let wasLinked = false;

/** A turn that recovered by a retry is worth a look too. */
const hasProblems = ({ turn }) => turn.problems.length > 0 || turn.tally.retries > 0;
const problemBefore = () => shown.steps.findLast((step) => hasProblems(step) && step.number < shown.step?.number);
const problemAfter = () => shown.steps.find((step) => hasProblems(step) && step.number > (shown.step?.number ?? 0));
const newest = () => newestRun([...store.runs.values()]);

function go(change, isSmall = false) {
  moveTo(change, isSmall);
  if (byId("find").value.trim() !== place.q && "q" in change) byId("find").value = place.q;
  refresh(true);
}

async function refresh(hasMoved) {
  byId("empty").hidden = store.turns.size > 0;
  byId("panels").hidden = !store.turns.size;
  patch(byId("notices"), store.problems.map((problem) => advice(problem)));
  if (!store.turns.size) {
    newProblems.update([]);
    return patch(byId("empty"), welcome(store.models));
  }
  const searching = search.find(place.q);
  draw(hasMoved);
  await Promise.all([searching.then(() => drawMatches(hasMoved)), shown.step && store.loadDetails(shown.step.turn).then(drawTurn)]);
  if (wasLinked) byId("ending").scrollIntoView({ block: "nearest" });
  wasLinked = false;
}

function draw(hasMoved) {
  const earlier = shown;
  const runId = store.turns.get(place.turn)?.conversation ?? place.run;
  const run = runId || place.turn ? store.runs.get(runId) : newest();
  const showsModel = new Set(run?.steps.map((turn) => turn.model).filter(Boolean)).size > 1;
  const steps = run ? run.steps.map((turn, index) => ({ id: turn.id, number: index + 1, turn, showsModel })) : [];
  const step = place.turn ? steps.find(({ id }) => id === place.turn) : steps.at(-1);
  shown = { run, steps, step };

  const isAnotherRun = run?.id !== earlier.run?.id;
  hasMoved ||= isAnotherRun;
  // The chart comes first, since its height decides how far the lists must scroll.
  patch(byId("chart"), chart(steps, step?.id, byId("chart").clientWidth - 24));
  runList.show([...store.runs.values()], run?.id, { hasMoved, follows: false });
  drawMatches(hasMoved);
  stepList.show(place.only ? steps.filter(hasProblems) : steps, step?.id, { hasMoved, follows: !place.turn });
  byId("only-problems").checked = Boolean(place.only);
  byId("previous").disabled = !problemBefore();
  byId("next").disabled = !problemAfter();
  byId("export").disabled = !run;
  byId("follow").setAttribute("aria-pressed", Boolean(run) && !place.turn);
  if (isAnotherRun) byId("export-warnings").replaceChildren();
  if (step?.id !== earlier.step?.id) {
    byId("turn").replaceChildren();
    byId("turn").scrollTop = 0;
  }
  drawTurn();
  drawNewProblems();
}

function drawMatches(hasMoved) {
  for (const id of ["found", "matches"]) byId(id).hidden = !place.q;
  for (const id of ["tools", "steps"]) byId(id).hidden = Boolean(place.q);
  patch(byId("found"), search.sentence);
  const turns = (search.ids ?? []).map((id) => store.turns.get(id)).filter(Boolean);
  const matches = turns.map((turn) => ({ id: turn.id, turn, run: store.runs.get(turn.conversation) }));
  matchList.show(matches, shown.step?.id, { hasMoved, follows: false });
}

function drawNewProblems() {
  newProblems.update([...store.turns.values()], !document.hidden && shown.step?.id);
  const { length } = newProblems.unseen;
  byId("new-problems").hidden = !length;
  patch(byId("new-problems"), counted(length, "new problem"));
  document.title = length ? `(${length}) ${TITLE}` : TITLE;
}

function drawTurn() {
  const { step } = shown;
  const gone = `That ${place.turn ? "turn" : "run"} is not in the journal. It may have been evicted.`;
  if (!step) return patch(byId("turn"), html("h2", { id: "ending" }, gone));
  const wasAtEnd = byId("output") ? isScrolledToEnd(byId("output")) : true;
  patch(byId("turn"), turnView(step, store.details.id === step.id ? store.details : {}));
  if (wasAtEnd && step.turn.outcome === "running") byId("output")?.scrollTo(0, byId("output").scrollHeight);
}

function saveLine(line, name) {
  const href = URL.createObjectURL(new Blob([`${line}\n`], { type: "application/jsonl" }));
  html("a", { href, download: `${name}.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

const saveCase = async (id) => saveLine(await (await get(`turns/${id}/case`)).text(), `case-${id.slice(0, 8)}`);

async function saveRun(run) {
  const warn = (sentences) => patch(byId("export-warnings"), sentences.map((text) => html("p", { class: "advice" }, text)));
  try {
    const { line, warnings } = await getJson(`inspector/export?${new URLSearchParams({ run })}`);
    saveLine(line, `run-${run.slice(0, 8)}`);
    warn(warnings.length ? [`The run was exported. ${warnings.join(" ")}`] : []);
  } catch (error) {
    warn([`The run cannot be exported: ${error.message}.`]);
  }
}

/** An id opens its turn. Any other text is searched for, and opens its newest match. */
async function submitSearch(text) {
  const id = text.slice(-ID_LENGTH);
  if (store.turns.has(id)) return go({ turn: id, q: "" });
  moveTo({ q: text }, Boolean(place.q));
  await search.find(text, true);
  go(search.text === text && search.ids?.length ? { turn: search.ids[0] } : {}, true);
}

function followTheAddress() {
  readPlace();
  byId("find").value = place.q;
  wasLinked = Boolean(place.turn);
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
on("follow", "click", () => {
  if (shown.run && !place.turn) return go({ turn: shown.step.id });
  go({ turn: "", run: shown.run && shown.run !== newest() ? shown.run.id : "" });
});
on("export", "click", () => saveRun(shown.run.id));
on("new-problems", "click", () => go({ turn: newProblems.take().id, q: "" }));
on("turn", "click", ({ target }) => target.matches(".whole") && store.loadWholeResults().then(drawTurn, report));
on("only-problems", "change", ({ target }) => go({ only: target.checked ? "problems" : "" }));
on("chart", "click", ({ target }) => target.dataset.turn && go({ turn: target.dataset.turn }));
on("turn", "click", ({ target }) => target.id === "save" && saveCase(shown.step.id).catch(report));
on("turn", "toggle", ({ target }) => target.id === "whole-prompt" && target.open && fillPrompt(target.lastChild, shown.step.id), true);
// Once the user has begun to read a turn, a newer turn must not take its place.
for (const type of ["pointerdown", "wheel", "focusin"]) {
  on("turn", type, () => shown.step && !place.turn && go({ turn: shown.step.id }, true), { passive: true });
}
let typing;
on("find", "input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => go({ q: target.value.trim() }, Boolean(place.q)), TYPING_MS);
});
on("find-form", "submit", (event) => {
  event.preventDefault();
  clearTimeout(typing);
  submitSearch(byId("find").value.trim());
});
on("key-form", "submit", (event) => {
  event.preventDefault();
  useKey(byId("key").value);
});
addEventListener("keydown", (event) => {
  const upAndDown = event.target === document.body ? { ArrowUp: -1, ArrowDown: 1 } : {};
  if (!event.target.matches("#find, #key")) (place.q ? matchList : stepList).handleKey(event, { ArrowLeft: -1, ArrowRight: 1, ...upAndDown });
});
addEventListener("resize", () => shown.run && refresh(false));
addEventListener("popstate", () => {
  followTheAddress();
  refresh(true);
});
followTheAddress();
poll();
