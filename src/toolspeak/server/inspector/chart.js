import { html, svg } from "./dom.js";
import { count, gravity, seconds } from "./words.js";

const LEFT = 58;
const NARROWEST = 4;
const TOKENS = { bottom: 96, height: 84 };
const TIME = { bottom: 134, height: 28 };
const LEGEND = { cached: "Cached prompt tokens", fresh: "Not known to be cached", time: "Time", bad: "Failure or loop", slow: "Other problem" };

const RANKS = { bad: 2, slow: 1, false: 0 };
const uncached = ({ usage }) => usage.prompt_tokens - usage.cached_tokens;

/** If several steps share a column, its tokens are those of the one that a person would be looking for. */
function worst(a, b) {
  const order = RANKS[gravity(b.turn.problems)] - RANKS[gravity(a.turn.problems)] || uncached(b.turn) - uncached(a.turn);
  return order > 0 ? b : a;
}

const slower = (a, b) => (b.turn.seconds > a.turn.seconds ? b : a);

function label({ number, turn }) {
  const cached = turn.knows_cache ? `, ${count(turn.usage.cached_tokens)} cached` : "";
  return `Step ${number}: ${count(turn.usage.prompt_tokens)} tokens${cached}, ${seconds(turn.seconds)}`;
}

export function chart(steps, selectedId, width) {
  const mostTokens = steps.reduce((most, { turn }) => Math.max(most, turn.usage.prompt_tokens), 1);
  const longest = steps.reduce((most, { turn }) => Math.max(most, turn.seconds), 0.01);
  const toAColumn = Math.ceil(steps.length / Math.max(Math.floor((width - LEFT) / NARROWEST), 1));
  const groups = [...Map.groupBy(steps, (_, index) => Math.floor(index / toAColumn)).values()];
  const pitch = Math.min((width - LEFT) / groups.length, 28);
  const barWidth = pitch > 8 ? pitch - 2 : pitch;

  const columns = groups.map((group, index) => {
    const x = LEFT + index * pitch;
    const rect = (kind, y, height) => svg("rect", { class: kind, x, y, width: barWidth, height });
    const bar = (kind, band, share) => rect(kind, band.bottom - share * band.height, share * band.height);
    const isCurrent = group.some((step) => step.id === selectedId);
    const hit = (step, y, bottom) => {
      const attributes = { class: "hit", x, y, width: pitch, height: bottom - y, "data-turn": step.id, "aria-current": isCurrent };
      return svg("rect", attributes, svg("title", {}, label(step)));
    };
    const [shown, slowest] = [group.reduce(worst), group.reduce(slower)];
    const { usage, problems } = shown.turn;
    return [
      bar("fresh", TOKENS, usage.prompt_tokens / mostTokens),
      bar("cached", TOKENS, usage.cached_tokens / mostTokens),
      bar("time", TIME, slowest.turn.seconds / longest),
      problems.length > 0 && rect(gravity(problems), 0, 7),
      hit(shown, 0, TOKENS.bottom),
      hit(slowest, TOKENS.bottom, TIME.bottom),
    ];
  });

  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const axes = [
    [TOKENS, count(mostTokens)],
    [TIME, seconds(longest)],
  ].map(([band, top]) => [
    svg("line", { x1: LEFT, x2: width, y1: band.bottom, y2: band.bottom }),
    text(LEFT - 6, band.bottom - band.height + 9, "end", top),
  ]);
  const ends = [text(LEFT, 148, "start", "Step 1"), steps.length > 3 && text(LEFT + groups.length * pitch, 148, "end", `${steps.length}`)];
  const legend = Object.entries(LEGEND).map(([kind, name]) => html("span", {}, html("i", { class: kind }), name));
  return [html("div", { class: "legend" }, legend), svg("svg", { "shape-rendering": "crispEdges" }, axes, ends, columns)];
}
